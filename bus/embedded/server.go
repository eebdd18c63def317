// Package embedded runs a nats-server with JetStream, or a cluster of them, in
// this process.
package embedded

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

const (
	startTimeout   = 5 * time.Minute  // Recovering a large store takes a while.
	connectTimeout = 30 * time.Second // The server is in this process, so silence only means a busy machine.
)

// A Server is a running nats-server.
type Server struct {
	ns      *server.Server
	url     string
	tls     bool
	login   nats.Option  // for Connect, if Config asks for authentication
	lock    *flock.Flock // on the data folder
	tempDir string
	floor   []byte // never touched, so never resident
}

// Start returns once the server accepts clients. In a cluster, JetStream
// answers only when most nodes are up.
func Start(cfg Config) (*Server, error) {
	s := &Server{}
	if err := s.start(cfg); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Server) start(cfg Config) error {
	opts, err := cfg.options()
	if err != nil {
		return err
	}
	s.floor = make([]byte, max(0, cfg.HeapFloor))
	if s.login, err = cfg.secure(opts); err != nil {
		return err
	}
	if err := cfg.checkExposure(opts); err != nil {
		return err
	}
	if opts.StoreDir == "" {
		if s.tempDir, err = os.MkdirTemp("", "blobbus-nats-"); err != nil {
			return err
		}
		opts.StoreDir = s.tempDir
	}
	if s.lock, err = lockFolder(opts.StoreDir); err != nil {
		return err
	}
	self, err := identify(opts)
	if err != nil {
		return err
	}
	if err := s.run(opts, newLogger(cfg.Logger)); err != nil {
		return fmt.Errorf("the embedded nats-server did not start: %w", err)
	}
	// Only now, so that a start with mistaken settings commits to nothing.
	return self.save(opts.StoreDir)
}

func (s *Server) run(opts *server.Options, log *logger) (err error) {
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
			s.url, s.tls = s.ns.ClientURL(), opts.TLSConfig != nil
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("not ready after %s", startTimeout)
		}
	}
}

// URL returns the address that clients connect to. It holds no secret.
func (s *Server) URL() string { return s.url }

// Connect opens a connection, which the caller closes. It needs no options to
// pass the authentication and TLS that [Config] sets; a login that only the
// ConfigFile defines must be among opts.
func (s *Server) Connect(opts ...nats.Option) (*nats.Conn, error) {
	all := []nats.Option{nats.Timeout(connectTimeout)}
	if s.login != nil {
		all = append(all, s.login)
	}
	all = append(all, opts...)
	all = append(all, func(o *nats.Options) error {
		if s.tls && !o.Secure {
			// The certificate need not name the address it listens on, and a
			// pipe inside the process has nothing to protect.
			o.InProcessServer = s.ns
		}
		return nil
	})
	return nats.Connect(strings.Replace(s.url, "tls://", "nats://", 1), all...)
}

// Close stops the server and waits for it. It may be called again.
func (s *Server) Close() (err error) {
	if s.ns != nil {
		s.ns.Shutdown()
		s.ns.WaitForShutdown()
	}
	if s.lock != nil {
		err = s.lock.Close()
	}
	if s.tempDir != "" {
		err = errors.Join(err, os.RemoveAll(s.tempDir))
	}
	return err
}
