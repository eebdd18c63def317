package server

import (
	"context"
	"sync"
	"time"

	"github.com/blobbus/blobbus/objectstore/internal/jsapi"
	"github.com/blobbus/blobbus/objectstore/internal/ledger"
)

const (
	keeperTTL   = 2500 * time.Millisecond
	keeperRenew = 500 * time.Millisecond
)

// keep contends for the lease on housekeeping until ctx ends, and runs a term
// for as long as it holds the lease without a break. Any break, be it a rival,
// a pause or a NATS outage, may have kept holders from renewing too, so the
// next term begins with a grace.
func (s *Server) keep(ctx context.Context, won bool) {
	for ctx.Err() == nil {
		if won {
			won = s.serveTerm(ctx)
		} else {
			won = s.nextRound(ctx)
		}
	}
}

// serveTerm returns at the first break, and reports whether the lease is held
// in spite of it.
func (s *Server) serveTerm(ctx context.Context) (won bool) {
	var term sync.WaitGroup
	defer term.Wait()
	termCtx, end := context.WithCancel(ctx)
	defer end()
	reconnects := s.bus.Conn().Stats().Reconnects
	s.chores.tenure.Store(&tenure{time.Now(), reconnects})
	term.Go(func() { s.takeOver(termCtx) })
	for won = s.nextRound(ctx); won && s.unbroken(); won = s.nextRound(ctx) {
		s.chores.tenure.Store(&tenure{time.Now(), reconnects})
	}
	if ctx.Err() == nil {
		s.log.Info("housekeeping stops: the lease was interrupted")
	}
	return won
}

func (s *Server) nextRound(ctx context.Context) (won bool) {
	if jsapi.Sleep(ctx, keeperRenew) == nil {
		won, _ = s.contend(ctx) // A failure is a round without the lease.
	}
	return won
}

// A tenure is the last moment at which the lease was known to be held.
type tenure struct {
	renewed    time.Time
	reconnects uint64
}

// unbroken reports whether nothing suggests a break since the last renewal. It
// keeps a sweep that wakes from a pause from running ahead of the grace.
func (s *Server) unbroken() bool {
	t := s.chores.tenure.Load()
	return time.Since(t.renewed) < keeperTTL && t.reconnects == s.bus.Conn().Stats().Reconnects
}

func (s *Server) contend(ctx context.Context) (bool, error) {
	// This also sets the clock, and shows any write that the feed has lost.
	if _, err := s.ledger.Sync(ctx); err != nil {
		return false, err
	}
	return s.ledger.Contend(ctx, s.id, func(k *ledger.Keeper, inherited bool) {
		k.Expires = s.ledger.Now().Add(keeperTTL)
		s.chores.scrub.exchange(k, s.ledger.Now(), inherited)
	})
}

// resign lets a successor take over without waiting for the lease to run out.
func (s *Server) resign(ctx context.Context) {
	if s.chores.tenure.Load() != nil {
		_, _ = s.ledger.Contend(ctx, s.id, func(k *ledger.Keeper, _ bool) { k.Expires = 0 }) // If this fails it runs out.
	}
}

// takeOver is one term as housekeeper.
func (s *Server) takeOver(ctx context.Context) {
	start := time.Now()
	s.log.Info("takeover 1/4: won the lease on housekeeping")

	revision, err := s.ledger.Sync(ctx)
	for ; err != nil; revision, err = s.ledger.Sync(ctx) {
		if jsapi.Sleep(ctx, keeperRenew) != nil {
			return
		}
	}
	s.log.Info("takeover 2/4: loaded the ledger", "blobs", s.ledger.Totals().Blobs)
	if err := s.ledger.Unreadable(); err != nil {
		s.log.Error("orphans are not removed while the ledger has an entry that this version cannot read", "error", err)
	}

	var loops sync.WaitGroup
	defer loops.Wait()
	// Each bucket has a loop of its own, so that a dead one holds up no other.
	var reconciled sync.WaitGroup
	for _, bucket := range s.buckets.names {
		reconciled.Add(1)
		loops.Go(func() { s.watchBucket(ctx, bucket, sync.OnceFunc(reconciled.Done)) })
	}
	s.complain(ctx, "finish copies and deletions", s.finishWork(ctx, revision))
	reconciled.Wait()
	if ctx.Err() != nil {
		return
	}
	totals := s.ledger.Totals()
	s.log.Info("takeover 3/4: reconciled the tiers with the ledger", "bytes_awaiting_copy", totals.AwaitingCopy, "lost", totals.Lost)

	if jsapi.Sleep(ctx, s.cfg.Grace-time.Since(start)) != nil {
		return
	}
	s.log.Info("takeover 4/4: the grace is over; sweeping", "took", time.Since(start).Round(time.Millisecond))
	if s.cfg.ScrubInterval > 0 {
		loops.Go(func() { s.scrubSlowly(ctx) })
	}
	s.sweepRegularly(ctx, revision)
}

// complain logs a chore's failure, unless the term's end is the cause.
func (s *Server) complain(ctx context.Context, chore string, err error) {
	if err != nil && ctx.Err() == nil && s.chores.failures.note(chore) {
		s.log.Warn("housekeeping failed; will try again", "chore", chore, "error", err)
	}
}
