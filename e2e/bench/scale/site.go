package main

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"

	"github.com/nats-io/nats.go"

	"github.com/blobbus/blobbus/bus/embedded"
	"github.com/blobbus/blobbus/e2e/internal/proc"
	"github.com/blobbus/blobbus/objectstore"
	"github.com/blobbus/blobbus/objectstore/server"
)

const job = "scale"

// A site is one installation with default settings, and a client of it.
type site struct {
	dir       string
	processes []*proc.Process
	nc        *nats.Conn
	blobs     *objectstore.Client
	stored    int // artifacts, which are payload(0) and so on
}

// start runs the nats-servers. Call close even if it fails.
func (s *site) start(nodes int, cfg embedded.Config) (err error) {
	if s.dir, err = os.MkdirTemp("", "blobbus-scale-"); err != nil {
		return err
	}
	for len(cfg.Routes) < nodes && nodes > 1 {
		free, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		cfg.Routes = append(cfg.Routes, free.Addr().String())
		free.Close()
	}
	for i := range nodes {
		cfg.Name = fmt.Sprint("node-", i)
		if cfg.Dir = filepath.Join(s.dir, cfg.Name); nodes > 1 {
			cfg.ClusterListen = cfg.Routes[i]
		}
		if err := s.adopt(proc.NATS(cfg)); err != nil {
			return err
		}
	}
	if s.nc, err = s.connect(); err == nil {
		s.blobs, err = objectstore.New(s.nc)
	}
	return err
}

// serve adds a BlobServer in a process of its own.
func (s *site) serve() error { return s.adopt(proc.Serve(s.processes[0].URL, server.Config{})) }

func (s *site) connect() (*nats.Conn, error) { return nats.Connect(s.processes[0].URL) }

func (s *site) adopt(p *proc.Process, err error) error {
	if err == nil {
		s.processes = append(s.processes, p)
	}
	return err
}

func (s *site) close() {
	s.nc.Close()
	for _, p := range slices.Backward(s.processes) {
		p.Kill()
	}
	os.RemoveAll(s.dir)
}
