package main

import (
	"context"
	"errors"
	"sync/atomic"

	"go.uber.org/fx"

	"github.com/blobbus/blobbus/cmd/blobbus/internal/console"
	"github.com/blobbus/blobbus/logship"
	"github.com/blobbus/blobbus/objectstore/server"
)

// serveModule wires serve's parts. They start in this order and stop in the
// reverse, and ctx cuts a slow start short:
//
//  1. The HTTP port is bound, so that a mistake there costs no data folder.
//  2. NATS starts or is dialled.
//  3. HTTP answers, so that probes see a node that waits for its cluster.
//  4. The BlobServer starts.
//  5. The node is ready. Its stop drains HTTP while the BlobServer still runs.
func serveModule(ctx context.Context) fx.Option {
	return fx.Module("serve",
		fx.Supply(fx.Annotate(ctx, fx.As(new(context.Context)))),
		fx.Provide(newMetrics, newWebPart, newNATSPart, func() *readiness { return new(readiness) }),
		fx.Invoke(wireConsole, wireBlobServer),
	)
}

// A webPart is serve's HTTP port, open once the part has started.
type webPart struct{ *httpServer }

func newWebPart(lc fx.Lifecycle, a *app, flags *httpFlags) *webPart {
	p := &webPart{}
	lc.Append(fx.StartStopHook(
		func() (err error) {
			p.httpServer, err = flags.listen(a.logger)
			return err
		},
		func() { p.close() },
	))
	return p
}

func newNATSPart(lc fx.Lifecycle, a *app, flags *natsFlags, _ *webPart) *natsPart {
	p := &natsPart{app: a, flags: flags}
	lc.Append(fx.StartStopHook(p.start, p.stop))
	return p
}

func wireConsole(lc fx.Lifecycle, a *app, flags *httpFlags, web *webPart, _ *natsPart, m *metrics, ready *readiness) {
	lc.Append(fx.StartHook(func() error {
		blobs, err := a.blobs()
		if err != nil {
			return err
		}
		config := flags.console
		config.Metrics, config.Ready, config.Logger = m.handler(blobs, a.logger), ready.check, a.logger
		handler, err := console.New(blobs, logship.NewHandler(logship.NewClient(blobs)), config)
		if err != nil {
			return usageError{err}
		}
		web.serve(handler)
		return nil
	}))
}

func wireBlobServer(ctx context.Context, lc fx.Lifecycle, a *app, config server.Config, web *webPart, nats *natsPart, m *metrics, ready *readiness) {
	var blobServer *server.Server
	lc.Append(fx.StartStopHook(
		func() (err error) {
			config.Namespace, config.Domain, config.Logger, config.Observe = a.namespace, a.domain, a.logger, m.observe
			blobServer, err = server.Start(ctx, a.nc, config)
			return blameArguments(err)
		},
		func() error { return blobServer.Close() },
	))
	lc.Append(fx.StartStopHook(
		func() {
			ready.server.Store(blobServer)
			details := []any{"version", currentVersion(), "namespace", a.namespace, "nats", nats.url, "http", web.url}
			if !nats.flags.external {
				details = append(details, "data", nats.flags.config.Dir)
			}
			a.logger.Info("ready", details...)
		},
		func() {
			ready.server.Store(nil)
			web.close()
		},
	))
}

// readiness answers /readyz.
type readiness struct {
	server atomic.Pointer[server.Server] // nil while starting and stopping
}

func (r *readiness) check(ctx context.Context) error {
	if s := r.server.Load(); s != nil {
		return s.Ready(ctx)
	}
	return errors.New("the BlobServer is starting or stopping")
}
