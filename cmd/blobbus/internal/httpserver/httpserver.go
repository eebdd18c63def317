// Package httpserver opens, serves and drains the HTTP port of a command.
package httpserver

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/spf13/pflag"

	"github.com/blobbus/blobbus/cmd/blobbus/internal/console"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/settings"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/usage"
)

// drainTimeout is how long a stop waits for transfers over HTTP. It leaves
// time for the other parts within the 30 s that Kubernetes allows.
const drainTimeout = 15 * time.Second

// Flags are the settings of a command that serves web pages.
type Flags struct {
	address, cert, key string
	Console            console.Config
}

// AddFlags defines --http and the flags that go with it.
func (h *Flags) AddFlags(flags *pflag.FlagSet, defaultAddress string) {
	flags.StringVar(&h.address, "http", defaultAddress, "`HOST:PORT` for the web pages and the HTTP API")
	flags.StringVar(&h.Console.Token, "http-token", "", "require this `token` of HTTP clients")
	flags.BoolVar(&h.Console.AllowNoToken, "http-no-token", false, "serve HTTP beyond loopback even without a token")
	flags.StringSliceVar(&h.Console.AllowedHosts, "http-allow-host", nil, "a host `name` under which browsers reach it; may be repeated")
	flags.StringVar(&h.Console.BasePath, "http-base-path", "", "serve under this `path`, as behind a reverse proxy")
	flags.StringVar(&h.cert, "http-cert", "", "certificate `file` for HTTPS")
	flags.StringVar(&h.key, "http-key", "", "the key `file` of --http-cert")
}

// A Server is an open port. Whoever gets one must close it.
type Server struct {
	URL      string
	listener net.Listener
	server   *http.Server
	logger   *slog.Logger
	serving  sync.WaitGroup
}

// Listen checks the settings and binds the port.
func (h *Flags) Listen(logger *slog.Logger) (*Server, error) {
	if err := settings.CheckAddress("http", h.address); err != nil {
		return nil, err
	}
	if err := console.CheckAddress(h.address, h.Console); err != nil {
		return nil, usage.Error{Err: err}
	}
	if (h.cert == "") != (h.key == "") {
		return nil, usage.Errorf("--http-cert and --http-key go together")
	}
	// Transfers and follows last as long as they need, so only the wait for a
	// request is bounded.
	s := &Server{logger: logger, server: &http.Server{
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       2 * time.Minute,
		ErrorLog:          slog.NewLogLogger(logger.Handler(), slog.LevelWarn),
	}}
	scheme := "http"
	if h.cert != "" {
		pair, err := tls.LoadX509KeyPair(h.cert, h.key)
		if err != nil {
			return nil, fmt.Errorf("load --http-cert and --http-key: %w", err)
		}
		scheme, s.server.TLSConfig = "https", &tls.Config{Certificates: []tls.Certificate{pair}}
	}
	var err error
	if s.listener, err = net.Listen("tcp", h.address); err != nil {
		return nil, fmt.Errorf("%w: choose another address with --http", err)
	}
	s.URL = strings.TrimSuffix(fmt.Sprintf("%s://%s/%s", scheme, s.listener.Addr(), strings.Trim(h.Console.BasePath, "/")), "/")
	return s, nil
}

// Serve answers requests in the background until Close.
func (s *Server) Serve(handler http.Handler) {
	closing, endFollows := context.WithCancel(context.Background())
	s.server.RegisterOnShutdown(endFollows)
	s.server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// A stream of events never finishes by itself, and its viewer resumes elsewhere.
		if strings.HasSuffix(r.URL.Path, "/logs/follow") || strings.HasSuffix(r.URL.Path, "/throughput") {
			ctx, cancel := context.WithCancel(r.Context())
			defer cancel()
			defer context.AfterFunc(closing, cancel)()
			r = r.WithContext(ctx)
		}
		handler.ServeHTTP(w, r)
	})
	s.serving.Go(func() {
		var err error
		if s.server.TLSConfig != nil {
			err = s.server.ServeTLS(s.listener, "", "")
		} else {
			err = s.server.Serve(s.listener)
		}
		if !errors.Is(err, http.ErrServerClosed) {
			s.logger.Error("the HTTP server failed", "error", err)
		}
	})
}

// Close lets requests finish for drainTimeout, then cuts them off. It may be
// called again.
func (s *Server) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), drainTimeout)
	defer cancel()
	if err := s.server.Shutdown(ctx); err != nil {
		s.logger.Warn("cutting off HTTP requests that did not finish", "waited", drainTimeout)
		s.server.Close()
	}
	s.serving.Wait()
	s.listener.Close() // in case Serve was never called
}
