// Package embedded runs a nats-server with JetStream, or a cluster of them, in
// this process.
package embedded

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

const (
	startTimeout = 5 * time.Minute // Recovering a large store takes a while.

	// nats-server's own limit is a share of the disk that is free at start, so
	// it shrinks as data grows, until a restart refuses the stored streams.
	// Quotas bound the space instead.
	maxStore = 1 << 50
)

// Config describes one nats-server. The zero value is a server on a free
// loopback port whose data goes when it closes.
type Config struct {
	Dir        string // where JetStream keeps its data; a temporary folder if empty
	Listen     string // HOST:PORT for clients; 127.0.0.1:0 if empty
	Name       string // required in a cluster, unique, and the same after a restart
	MaxPayload int    // the largest message in bytes; 1 MiB if zero
	SyncAlways bool   // sync every write to disk before acknowledging it

	ClusterName   string   // "blobbus" if empty
	ClusterListen string   // HOST:PORT for the other nodes; empty for no cluster
	Routes        []string // the ClusterListen of the other nodes

	ConfigFile string       // a nats-server.conf, which the fields above override
	Logger     *slog.Logger // nil for silence
}

// A Server is a running nats-server.
type Server struct {
	ns      *server.Server
	url     string
	tempDir string
}

// Start returns once the server accepts clients. In a cluster, JetStream
// answers only when most nodes are up.
func Start(cfg Config) (*Server, error) {
	opts, err := cfg.options()
	if err != nil {
		return nil, err
	}
	s := &Server{}
	if opts.StoreDir == "" {
		if s.tempDir, err = os.MkdirTemp("", "blobbus-nats-"); err != nil {
			return nil, err
		}
		opts.StoreDir = s.tempDir
	}
	if err := s.start(opts, newLogger(cfg.Logger)); err != nil {
		return nil, errors.Join(fmt.Errorf("start the embedded nats-server: %w", err), s.Close())
	}
	return s, nil
}

func (s *Server) start(opts *server.Options, log *logger) (err error) {
	if s.ns, err = server.NewServer(opts); err != nil {
		return err
	}
	s.ns.SetLogger(log, false, false)
	s.ns.Start()
	for deadline := time.Now().Add(startTimeout); ; {
		select {
		case err := <-log.fatal:
			return err
		default:
		}
		if s.ns.ReadyForConnections(50 * time.Millisecond) {
			s.url = s.ns.ClientURL()
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("not ready after %s", startTimeout)
		}
	}
}

func (cfg Config) options() (opts *server.Options, err error) {
	opts = &server.Options{}
	if cfg.ConfigFile != "" {
		if opts, err = server.ProcessConfigFile(cfg.ConfigFile); err != nil {
			return nil, fmt.Errorf("read the NATS configuration: %w", err)
		}
	}
	opts.JetStream, opts.NoSigs = true, true
	opts.SyncAlways = opts.SyncAlways || cfg.SyncAlways
	if opts.JetStreamMaxStore <= 0 {
		opts.JetStreamMaxStore = maxStore
	}
	if cfg.Dir != "" {
		opts.StoreDir = cfg.Dir
	}
	if cfg.Name != "" {
		opts.ServerName = cfg.Name
	}
	if cfg.MaxPayload != 0 {
		opts.MaxPayload = int32(cfg.MaxPayload)
	}
	if cfg.Listen == "" && opts.Port == 0 {
		cfg.Listen = "127.0.0.1:0"
	}
	if cfg.Listen != "" {
		if opts.Host, opts.Port, err = splitAddress(cfg.Listen); err != nil {
			return nil, err
		}
	}
	if opts.Host == "" {
		opts.Host = "127.0.0.1"
	}
	return opts, cfg.join(opts)
}

func (cfg Config) join(opts *server.Options) (err error) {
	if cfg.ClusterListen == "" {
		if len(cfg.Routes) > 0 {
			return errors.New("routes are set but no cluster address: give this node one too")
		}
		return nil
	}
	if opts.Cluster.Host, opts.Cluster.Port, err = splitAddress(cfg.ClusterListen); err != nil {
		return err
	}
	if opts.Cluster.Name = cfg.ClusterName; cfg.ClusterName == "" {
		opts.Cluster.Name = "blobbus"
	}
	for _, route := range cfg.Routes {
		if !strings.Contains(route, "://") {
			route = "nats://" + route
		}
		u, err := url.Parse(route)
		if err != nil {
			return errors.New("a route is not an address: write HOST:PORT")
		}
		opts.Routes = append(opts.Routes, u)
	}
	return nil
}

func splitAddress(address string) (string, int, error) {
	host, text, err := net.SplitHostPort(address)
	port, portErr := strconv.ParseUint(text, 10, 16)
	if err != nil || portErr != nil {
		return "", 0, fmt.Errorf("%q is not an address: write HOST:PORT, such as 127.0.0.1:4222", address)
	}
	if host == "" {
		host = "0.0.0.0"
	}
	if port == 0 {
		return host, server.RANDOM_PORT, nil
	}
	return host, int(port), nil
}

// URL returns the address that clients connect to.
func (s *Server) URL() string { return s.url }

// Connect opens a connection, which the caller closes.
func (s *Server) Connect(opts ...nats.Option) (*nats.Conn, error) {
	return nats.Connect(s.url, opts...)
}

// Close stops the server and waits for it. It may be called again.
func (s *Server) Close() error {
	if s.ns != nil {
		s.ns.Shutdown()
		s.ns.WaitForShutdown()
	}
	if s.tempDir != "" {
		return os.RemoveAll(s.tempDir)
	}
	return nil
}
