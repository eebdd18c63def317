// Package server is the BlobServer: it decides which blobs exist, who holds
// them and when they go, and makes the HA copy. All its state is in JetStream,
// so any number run side by side, as "blobbus serve" or inside a program.
package server

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore/internal/chunk"
	"github.com/blobbus/blobbus/objectstore/internal/jsapi"
	"github.com/blobbus/blobbus/objectstore/internal/ledger"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// drainLimit is how long Close lets calls and deletions finish. What is cut
// short is finished by a retry or by the next housekeeper.
const drainLimit = 3 * time.Second

// A Server is a running BlobServer.
type Server struct {
	cfg    Config
	id     string
	log    *slog.Logger
	policy ledger.Policy

	bus     *bus.Bus
	api     *jsapi.API
	mover   *chunk.Mover
	buckets *buckets
	ledger  *ledger.Ledger

	subs      []*bus.Subscription
	tasks     *tasks
	erasures  chan ledger.Entry
	admitting admissions
	chores    chores
	bytesPut  atomic.Int64

	stopKeeper, stopWorkers context.CancelFunc
	keeper, workers         sync.WaitGroup
	closing                 atomic.Bool
	closeOnce               sync.Once
}

// Start makes the namespace's buckets if they are missing and begins to serve.
// The context bounds start-up alone, which waits for a cluster to form. The
// caller closes the Server, and then the connection.
func Start(ctx context.Context, nc *nats.Conn, cfg Config) (*Server, error) {
	cfg, err := cfg.withDefaults()
	if err != nil {
		return nil, err
	}
	s := &Server{
		cfg: cfg, id: wire.NewID(), policy: ledger.Policy{Retention: cfg.Retention, HasHA: !cfg.DisableHA},
		erasures: make(chan ledger.Entry, erasureBacklog),
	}
	if s.bus, err = bus.New(nc, cfg.Namespace); err != nil {
		return nil, err
	}
	if s.api, err = jsapi.New(s.bus, cfg.Domain); err != nil {
		return nil, err
	}
	s.log = cfg.Logger.With("namespace", s.bus.Namespace(), "server", s.id)
	s.mover = chunk.NewMover(s.api, chunk.DefaultBudget)
	if s.buckets, err = provision(ctx, s.api, cfg, s.log); err != nil {
		return nil, err
	}
	if s.ledger, err = ledger.Open(ctx, s.api, s.policy, s.log); err != nil {
		return nil, err
	}

	var keeping, working context.Context
	keeping, s.stopKeeper = context.WithCancel(context.Background())
	working, s.stopWorkers = context.WithCancel(context.Background())
	s.tasks = newTasks(working)
	for range erasers {
		s.workers.Go(func() { s.eraseQueued(working) })
	}
	// One round now shows a missing permission as an error of Start.
	won, err := s.contend(ctx)
	if errors.Is(err, wire.ErrUnavailable) {
		err = nil
	}
	if err == nil {
		err = s.listen()
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	s.log.Info("BlobServer is serving", "ha", s.policy.HasHA, "replicas", s.buckets.replicas)
	s.keeper.Go(func() { s.keep(keeping, won) })
	return s, nil
}

// Ready returns nil if the server takes calls and can reach the ledger.
func (s *Server) Ready(ctx context.Context) error {
	if s.closing.Load() {
		return bus.Errorf(wire.ErrUnavailable, "the BlobServer is stopping")
	}
	if !s.bus.Conn().IsConnected() {
		return bus.Errorf(wire.ErrUnavailable, "the BlobServer is not connected to NATS")
	}
	_, err := s.ledger.Sync(ctx)
	return err
}

// Close takes no new calls, lets those under way finish for a moment, hands
// housekeeping over and waits for the server's goroutines.
func (s *Server) Close() error {
	s.closeOnce.Do(func() {
		s.closing.Store(true)
		limit := drainLimit
		if !s.bus.Conn().IsConnected() {
			limit = 0
		}
		ctx, cancel := context.WithTimeout(context.Background(), limit)
		defer cancel()
		var draining sync.WaitGroup
		for _, sub := range s.subs {
			draining.Go(func() { _ = sub.Drain(ctx) })
		}
		draining.Wait()
		s.stopKeeper()
		s.keeper.Wait()
		s.resign(ctx)
		s.finishErasures(ctx)
		s.stopWorkers()
		s.tasks.wait()
		s.workers.Wait()
		s.ledger.Close()
	})
	return nil
}

// observe reports an operation that began at start.
func (s *Server) observe(op string, bytes int64, start time.Time, err error) {
	if s.cfg.Observe != nil {
		s.cfg.Observe(Observation{Op: op, Bytes: bytes, Duration: time.Since(start), Err: err})
	}
}

// announce publishes an event. It is a hint, so a failure is no error.
func (s *Server) announce(kind string, e wire.Event) {
	_ = bus.Publish(s.bus, s.bus.Subject("event", kind, string(e.Type)), e)
}

func (s *Server) announceBlob(what wire.EventType, r *ledger.Record) {
	s.announce(string(r.Key.Kind()), wire.Event{Type: what, Key: r.Key, Job: r.Key.Job(), Size: r.Size, Label: r.Label})
}

// update changes a record, and queues the blob's removal if that deleted it.
func (s *Server) update(ctx context.Context, key wire.Key, change ledger.Change) (*ledger.Record, error) {
	return s.updateThen(ctx, key, change, s.eraseLater)
}

// updateNow is update for a caller that needs the space back before it goes on.
func (s *Server) updateNow(ctx context.Context, key wire.Key, change ledger.Change) (*ledger.Record, error) {
	return s.updateThen(ctx, key, change, s.eraseQuietly)
}

func (s *Server) updateThen(ctx context.Context, key wire.Key, change ledger.Change, erase func(context.Context, ledger.Entry)) (*ledger.Record, error) {
	if err := wire.CheckKey(key); err != nil {
		return nil, err
	}
	result, err := s.ledger.Update(ctx, key, change)
	if result.Doomed {
		s.announceBlob(wire.Deleted, result.Record)
		erase(ctx, result.Entry)
	}
	return result.Record, err
}
