package server

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/blobbus/blobbus/objectstore/internal/jsapi"
	"github.com/blobbus/blobbus/objectstore/internal/ledger"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

const (
	// scrubNames bounds the keys in one answer.
	scrubNames = 32
	// scrubToll is what a blob costs the background scrub beside its bytes.
	scrubToll = 64 << 10
)

// scrub checks blobs in key order for a moment, at full speed.
func (s *Server) scrub(ctx context.Context, req wire.Scrub) (wire.Scrubbed, error) {
	if _, err := s.ledger.Sync(ctx); err != nil {
		return wire.Scrubbed{}, err
	}
	out := wire.Scrubbed{Wait: s.pending(), Next: req.After}
	report := &out.Report
	for start := time.Now(); time.Since(start) < pollLimit/2 && len(report.Repaired)+len(report.Lost)+len(report.Unreachable) < scrubNames; {
		next := s.ledger.After("", out.Next, 1)
		if len(next) == 0 {
			out.Wait = wire.Wait{}
			break
		}
		r := next[0].Record
		checking := s.chores.awaited.take(r.Key)
		if checking == nil {
			checking = s.launchMend(r, true)
		}
		switch err := checking.poll(ctx); {
		case errors.Is(err, errPending):
			s.chores.awaited.leave(r.Key, checking)
			return out, nil
		case ctx.Err() != nil:
			return out, ctx.Err()
		case err != nil:
			report.Unreachable = append(report.Unreachable, r.Key)
		case checking.finding == repaired:
			report.Repaired = append(report.Repaired, r.Key)
		case checking.finding == lost:
			report.Lost = append(report.Lost, r.Key)
		}
		report.Blobs, report.Bytes, out.Next = report.Blobs+1, report.Bytes+r.Size, r.Key
	}
	return out, nil
}

// awaited keeps the checks that outlasted a call to scrub for the next call.
// One that ended between the two would be run again, and find nothing to report.
type awaited struct {
	mu     sync.Mutex
	checks map[wire.Key]awaitedCheck
}

type awaitedCheck struct {
	*task
	left time.Time
}

func (a *awaited) leave(key wire.Key, t *task) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.checks == nil {
		a.checks = map[wire.Key]awaitedCheck{}
	}
	a.checks[key] = awaitedCheck{t, time.Now()}
}

// take also forgets the checks of callers who have given up.
func (a *awaited) take(key wire.Key) *task {
	a.mu.Lock()
	defer a.mu.Unlock()
	maps.DeleteFunc(a.checks, func(_ wire.Key, c awaitedCheck) bool { return time.Since(c.left) > jsapi.Patience })
	defer delete(a.checks, key)
	return a.checks[key].task
}

// scrubPlace is where the background scrub stands. It is stored with the lease
// on housekeeping, so restarts and takeovers do not start it over.
type scrubPlace struct {
	mu    sync.Mutex
	known bool
	ended ledger.Time // of the last pass
	after wire.Key
}

// exchange takes the place from the lease at the start of a term, and from
// then on gives it.
func (p *scrubPlace) exchange(k *ledger.Keeper, now ledger.Time, inherited bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if k.ScrubAt == 0 {
		k.ScrubAt = now
	}
	if !p.known || inherited {
		p.known, p.ended, p.after = true, k.ScrubAt, k.ScrubAfter
	}
	k.ScrubAt, k.ScrubAfter = p.ended, p.after
}

func (p *scrubPlace) get() (ended ledger.Time, after wire.Key) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.ended, p.after
}

func (p *scrubPlace) set(ended ledger.Time, after wire.Key) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ended, p.after = ended, after
}

// scrubSlowly checks every blob, again and again, until ctx ends.
func (s *Server) scrubSlowly(ctx context.Context) {
	limiter := rate.NewLimiter(rate.Limit(s.cfg.ScrubRate), wire.MaxChunk)
	for ctx.Err() == nil {
		ended, after := s.chores.scrub.get()
		if wait := time.Duration(ended.Add(s.cfg.ScrubInterval) - s.ledger.Now()); wait > 0 {
			_ = jsapi.Sleep(ctx, wait)
			continue
		}
		next := s.ledger.After("", after, 1)
		if len(next) == 0 {
			s.chores.scrub.set(s.ledger.Now(), wire.Key{})
			continue
		}
		key := next[0].Key
		_, err := s.mend(ctx, key, true, limiter.WaitN)
		if limiter.WaitN(ctx, scrubToll) != nil {
			return
		}
		if err != nil {
			s.log.Warn("the scrub could not check a blob", "key", key, "error", err)
		}
		s.chores.scrub.set(ended, key)
	}
}
