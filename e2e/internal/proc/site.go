package proc

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/nats-io/nats.go"

	"github.com/blobbus/blobbus/bus/embedded"
	"github.com/blobbus/blobbus/objectstore"
	"github.com/blobbus/blobbus/objectstore/server"
)

// A Site is an installation in a temporary folder, and a client of it. Its zero
// value is ready to start. Close it even if starting fails.
type Site struct {
	Dir       string
	URL       string     // of the first node
	Processes []*Process // the nodes, then the BlobServers
	Conn      *nats.Conn
	Blobs     *objectstore.Client
}

// Start runs one nats-server and one BlobServer.
func (s *Site) Start(cfg server.Config) error {
	if err := s.StartNATS(1, embedded.Config{}); err != nil {
		return err
	}
	return s.Serve(cfg)
}

// StartNATS runs the nats-servers, as a cluster if there are several.
func (s *Site) StartNATS(nodes int, cfg embedded.Config) (err error) {
	if s.Dir, err = os.MkdirTemp("", "blobbus-bench-"); err != nil {
		return err
	}
	if nodes > 1 {
		if cfg.Routes, err = embedded.FreeAddresses(nodes); err != nil {
			return err
		}
	}
	for i := range nodes {
		cfg.Name = fmt.Sprint("node-", i)
		if cfg.Dir = filepath.Join(s.Dir, cfg.Name); nodes > 1 {
			cfg.ClusterListen = cfg.Routes[i]
		}
		if err := s.adopt(startNATS(cfg)); err != nil {
			return err
		}
	}
	s.URL = s.Processes[0].URL
	if s.Conn, err = nats.Connect(s.URL); err == nil {
		s.Blobs, err = objectstore.New(s.Conn)
	}
	return err
}

// Serve adds a BlobServer.
func (s *Site) Serve(cfg server.Config) error { return s.adopt(startServer(s.URL, cfg)) }

func (s *Site) adopt(p *Process, err error) error {
	if err == nil {
		s.Processes = append(s.Processes, p)
	}
	return err
}

// Close stops the processes and removes the folder.
func (s *Site) Close() {
	s.Conn.Close()
	for _, p := range slices.Backward(s.Processes) {
		p.stop()
	}
	os.RemoveAll(s.Dir)
}
