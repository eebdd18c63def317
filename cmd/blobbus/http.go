package main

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
)

// drainTimeout is how long a stop waits for transfers over HTTP. It leaves
// time for the other parts within the 30 s that Kubernetes allows.
const drainTimeout = 15 * time.Second

// httpFlags are the settings of a command that serves web pages.
type httpFlags struct {
	address, cert, key string
	console            console.Config
}

func (h *httpFlags) addFlags(flags *pflag.FlagSet, defaultAddress string) {
	flags.StringVar(&h.address, "http", defaultAddress, "`HOST:PORT` for the web pages and the HTTP API")
	flags.StringVar(&h.console.Token, "http-token", "", "require this `token` of HTTP clients")
	flags.BoolVar(&h.console.AllowNoToken, "http-no-token", false, "serve HTTP beyond loopback even without a token")
	flags.StringSliceVar(&h.console.AllowedHosts, "http-allow-host", nil, "a host `name` under which browsers reach it; may be repeated")
	flags.StringVar(&h.console.BasePath, "http-base-path", "", "serve under this `path`, as behind a reverse proxy")
	flags.StringVar(&h.cert, "http-cert", "", "certificate `file` for HTTPS")
	flags.StringVar(&h.key, "http-key", "", "the key `file` of --http-cert")
}

// An httpServer is an open port. Whoever gets one must close it.
type httpServer struct {
	url      string
	listener net.Listener
	server   *http.Server
	logger   *slog.Logger
	serving  sync.WaitGroup
}

// listen checks the settings and binds the port.
func (h *httpFlags) listen(logger *slog.Logger) (*httpServer, error) {
	if err := checkAddress("http", h.address); err != nil {
		return nil, err
	}
	if err := console.CheckAddress(h.address, h.console); err != nil {
		return nil, usageError{err}
	}
	if (h.cert == "") != (h.key == "") {
		return nil, usagef("--http-cert and --http-key go together")
	}
	// Transfers and follows last as long as they need, so only the wait for a
	// request is bounded.
	s := &httpServer{logger: logger, server: &http.Server{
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
	s.url = strings.TrimSuffix(fmt.Sprintf("%s://%s/%s", scheme, s.listener.Addr(), strings.Trim(h.console.BasePath, "/")), "/")
	return s, nil
}

// serve answers requests in the background until close.
func (s *httpServer) serve(handler http.Handler) {
	closing, endFollows := context.WithCancel(context.Background())
	s.server.RegisterOnShutdown(endFollows)
	s.server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// A follow never finishes by itself, and its viewer resumes elsewhere.
		if strings.HasSuffix(r.URL.Path, "/logs/follow") {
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

// close lets requests finish for drainTimeout, then cuts them off. It may be
// called again.
func (s *httpServer) close() {
	ctx, cancel := context.WithTimeout(context.Background(), drainTimeout)
	defer cancel()
	if err := s.server.Shutdown(ctx); err != nil {
		s.logger.Warn("cutting off HTTP requests that did not finish", "waited", drainTimeout)
		s.server.Close()
	}
	s.serving.Wait()
	s.listener.Close() // in case serve was never called
}
