package server

import (
	"context"
	"sync"
	"time"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore/internal/jsapi"
	"github.com/blobbus/blobbus/objectstore/internal/ledger"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// maxEvictions bounds one look for unheld blobs.
const maxEvictions = 20000

// A need is the space that one blob asks for.
type need struct {
	job       string
	size      int64
	local, ha int64
	awaiting  int64
}

func (s *Server) needOf(req wire.Commit, durable bool) need {
	n := need{job: req.Job, size: req.Size}
	if !wire.InMemory(req.Location.Bucket) {
		n.local = req.Location.Stored
	}
	if durable && s.policy.HasHA {
		n.ha, n.awaiting = req.Location.Stored, req.Size
	}
	return n
}

// admissions are the needs that were granted here and are not yet in the
// ledger, so that commits side by side cannot all take the last of the room.
type admissions struct {
	mu    sync.Mutex
	needs map[*need]bool
}

// enter adds n, and returns it together with those before it.
func (a *admissions) enter(n need) (all need, leave func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	all = n
	for other := range a.needs {
		if other.job == n.job {
			all.size += other.size
		}
		all.local, all.ha, all.awaiting = all.local+other.local, all.ha+other.ha, all.awaiting+other.awaiting
	}
	if a.needs == nil {
		a.needs = map[*need]bool{}
	}
	a.needs[&n] = true
	return all, func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		delete(a.needs, &n)
	}
}

// admit lets a blob in, once the bytes that await an HA copy leave room for it.
// Call release when its record is written.
func (s *Server) admit(ctx context.Context, n need) (release func(), err error) {
	if n.size > s.cfg.MaxBlobSize {
		return nil, wire.TooLarge(s.cfg.MaxBlobSize)
	}
	for deadline := time.Now().Add(pollLimit); ; {
		all, leave := s.admitting.enter(n)
		awaiting := s.ledger.Totals().AwaitingCopy + all.awaiting
		if n.awaiting == 0 || awaiting <= s.cfg.MaxAwaitingCopy || awaiting == n.awaiting {
			if err := s.checkQuotas(ctx, all); err != nil {
				leave()
				return nil, err
			}
			return leave, nil
		}
		leave()
		if time.Now().After(deadline) {
			return nil, errPending
		}
		if err := jsapi.Sleep(ctx, 5*time.Millisecond); err != nil {
			return nil, err
		}
	}
}

// makeFit checks what can be known before an upload. What it will take in a
// tier is not, since it may be compressed.
func (s *Server) makeFit(ctx context.Context, n need) error {
	if n.size > s.cfg.MaxBlobSize {
		return wire.TooLarge(s.cfg.MaxBlobSize)
	}
	return s.checkQuotas(ctx, n)
}

// checkQuotas evicts unheld blobs until n fits, or says which quota it breaks.
func (s *Server) checkQuotas(ctx context.Context, n need) error {
	for _, q := range []struct {
		what         string
		quota, asked int64
		used         func() int64
		weigh        func(*ledger.Record) int64
	}{
		{"job " + wire.Escape(n.job), s.cfg.JobQuota, n.size, func() int64 { return s.ledger.Job(n.job).Bytes }, func(r *ledger.Record) int64 {
			if r.Key.Job() != n.job {
				return 0
			}
			return r.Size
		}},
		{"the local tier", s.cfg.LocalQuota, n.local, func() int64 { return s.ledger.Totals().Local }, func(r *ledger.Record) int64 { return r.Local.Stored }},
		{"the HA tier", s.cfg.HAQuota, n.ha, func() int64 { t := s.ledger.Totals(); return t.HA + t.AwaitingCopy }, func(r *ledger.Record) int64 { return r.Local.Stored }},
	} {
		if q.quota == 0 || q.asked == 0 || q.used()+q.asked <= q.quota {
			continue
		}
		if _, err := s.ledger.Sync(ctx); err != nil {
			return err
		}
		// Evict only if that will be enough.
		if victims, missing := s.oldestUnheld(q.used()+q.asked-q.quota, q.weigh); missing <= 0 {
			s.evict(ctx, victims)
		}
		if used := q.used(); used+q.asked > q.quota {
			return bus.Errorf(wire.ErrFull, "%s is full: it holds %d of %d bytes and %d more do not fit; release or delete blobs, or raise the quota", q.what, used, q.quota, q.asked)
		}
	}
	return nil
}

// oldestUnheld picks blobs until their weights add up to bytes.
func (s *Server) oldestUnheld(bytes int64, weigh func(*ledger.Record) int64) (victims []ledger.Entry, missing int64) {
	for _, e := range s.ledger.Idle(s.ledger.Now().Add(time.Minute), maxEvictions) {
		if bytes <= 0 {
			break
		}
		if weight := weigh(e.Record); weight > 0 {
			victims, bytes = append(victims, e), bytes-weight
		}
	}
	return victims, bytes
}

// evict deletes blobs ahead of their retention, unless they were used since.
func (s *Server) evict(ctx context.Context, victims []ledger.Entry) {
	_ = inParallel(ctx, victims, func(e ledger.Entry) error { // The caller sees whether there is room.
		_, err := s.updateNow(ctx, e.Key, ledger.IfLive(func(r *ledger.Record) *ledger.Record { return r.Evict(e.Idle) }))
		return err
	})
}

// evictFrom frees bytes in one bucket, and reports whether it found anything.
func (s *Server) evictFrom(ctx context.Context, bucket string, bytes int64) bool {
	victims, _ := s.oldestUnheld(bytes, func(r *ledger.Record) (weight int64) {
		for _, loc := range r.Copies() {
			if loc.Bucket == bucket {
				weight += loc.Stored + 1
			}
		}
		return weight
	})
	s.evict(ctx, victims)
	return len(victims) > 0
}

func (s *Server) makeRoom(ctx context.Context, req wire.MakeRoom) (bool, error) {
	revision, err := s.ledger.Sync(ctx)
	if err != nil {
		return false, err
	}
	// Blobs that are deleted and not yet purged are the cheapest room.
	freed := false
	for _, e := range s.ledger.Unfinished(revision, maxTasks) {
		if e.Deleting && s.erase(ctx, e) == nil {
			freed = true
		}
	}
	return freed || s.evictFrom(ctx, req.Bucket, req.Bytes), nil
}
