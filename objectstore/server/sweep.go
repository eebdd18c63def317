package server

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore/internal/jsapi"
	"github.com/blobbus/blobbus/objectstore/internal/ledger"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

const (
	// sweepBatch bounds each step of one sweep; the rest waits for the next.
	sweepBatch  = 10000
	parallelism = 16
	// retryPause is how long a failed chore is left alone, and not logged again.
	retryPause = 10 * time.Second
)

// chores is what housekeeping remembers between sweeps. None of it matters for
// correctness, so a successor starts without it.
type chores struct {
	sweeping sync.Mutex // guards streams
	streams  streamWatch
	failures failures
	scrub    scrubPlace
	awaited  awaited
	tenure   atomic.Pointer[tenure]
}

// Sweep does now what housekeeping does on its timer, with no grace and whether
// or not this server is the housekeeper. It suits tests.
func (s *Server) Sweep(ctx context.Context) error {
	if _, err := s.ledger.Sync(ctx); err != nil {
		return err
	}
	errs := []error{s.expire(ctx)}
	revision, err := s.ledger.Sync(ctx)
	if err == nil {
		err = s.finishWork(ctx, revision)
	}
	for _, bucket := range s.buckets.names {
		_, err := s.scan(ctx, bucket)
		errs = append(errs, err)
	}
	return errors.Join(append(errs, err)...)
}

func (s *Server) sweepRegularly(ctx context.Context, settled uint64) {
	for ctx.Err() == nil {
		start := time.Now()
		revision, err := s.ledger.Sync(ctx)
		if err == nil && s.unbroken() {
			// What was written since the last sweep is still its writer's to finish.
			err = errors.Join(s.expire(ctx), s.finishWork(ctx, settled))
			settled = revision
		}
		if ctx.Err() == nil {
			s.observe("sweep", 0, start, err)
		}
		s.complain(ctx, "sweep", err)
		_ = jsapi.Sleep(ctx, s.cfg.SweepInterval)
	}
}

// expire ends what has run out: holds, leases, retentions, and holds by
// streams whose message has gone.
func (s *Server) expire(ctx context.Context) error {
	s.chores.sweeping.Lock()
	defer s.chores.sweeping.Unlock()
	now := s.ledger.Now()
	expired := s.ledger.Expired(now, sweepBatch)
	var plain []ledger.Entry
	for _, e := range expired {
		if e.Expire(now) != e.Record {
			plain = append(plain, e)
		}
	}
	idleSince := now.Add(-s.cfg.Retention)
	return errors.Join(
		s.updateAll(ctx, plain, func(r *ledger.Record) *ledger.Record { return r.Expire(now) }),
		inParallel(ctx, s.ledger.DueLeases(now), func(id string) error { return s.endLease(ctx, id, false) }),
		s.updateAll(ctx, s.ledger.Idle(idleSince, sweepBatch), func(r *ledger.Record) *ledger.Record { return r.Evict(idleSince) }),
		s.settlePending(ctx, expired, now),
		s.followStreams(ctx),
	)
}

// finishWork completes deletions, copies and removals of orphans that were
// begun up to a revision.
func (s *Server) finishWork(ctx context.Context, revision uint64) error {
	var deleting []ledger.Entry
	silent := map[string]bool{"": true, s.id: true} // copiers not worth asking
	for _, e := range s.ledger.Unfinished(revision, sweepBatch) {
		switch {
		case e.Deleting:
			deleting = append(deleting, e)
		case s.chores.failures.recent(e.Key):
		default:
			if !silent[e.Copier] {
				silent[e.Copier] = !s.remind(ctx, e.Record)
			}
			if silent[e.Copier] {
				s.launchMend(e.Record, false)
			}
		}
	}
	errs := []error{inParallel(ctx, deleting, func(e ledger.Entry) error { return s.erase(ctx, e) }), s.ledger.EraseManifests(ctx)}
	for upload, bucket := range s.ledger.Claims(revision) {
		if !s.buckets.isDown(bucket) {
			_, err := s.removeOrphan(ctx, bucket, upload)
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// remind asks the BlobServer that set out to copy a blob to go on with it, so
// that a long copy is not made twice.
func (s *Server) remind(ctx context.Context, r *ledger.Record) (answered bool) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_, err := bus.Call[wire.None](ctx, s.bus, s.bus.Subject("call", wire.OpCopy, r.Copier), wire.Target{Key: r.Key})
	return err == nil
}

// inParallel does every item, a few at a time, and returns the first error.
// After one that says JetStream is away it starts no more.
func inParallel[T any](ctx context.Context, items []T, do func(T) error) error {
	var group errgroup.Group
	var away atomic.Bool
	group.SetLimit(parallelism)
	for _, item := range items {
		if away.Load() || ctx.Err() != nil {
			break
		}
		group.Go(func() error {
			err := do(item)
			if errors.Is(err, wire.ErrUnavailable) {
				away.Store(true)
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

// failures remembers what failed lately, and forgets it all every retryPause.
type failures struct {
	mu    sync.Mutex
	since time.Time
	set   map[any]bool
}

func (f *failures) current() map[any]bool {
	if time.Since(f.since) > retryPause {
		f.since, f.set = time.Now(), map[any]bool{}
	}
	return f.set
}

// note reports whether the failure is news.
func (f *failures) note(what any) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	set := f.current()
	news := !set[what]
	set[what] = true
	return news
}

func (f *failures) recent(what any) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.current()[what]
}
