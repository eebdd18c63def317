// Package streamhold keeps a blob for as long as a message in any stream refers to it.
//
// A publisher's hold is bound to the message that a stream stored (bind.go,
// capture.go). Each sweep looks for bound holds whose message has gone
// (probe.go). Before such a hold is dropped, every stream that could have a copy
// (graph.go) is searched (copies.go, scan.go), and each copy gets a hold of its own.
package streamhold

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/blobbus/blobbus/objectstore/internal/catalog"
	"github.com/blobbus/blobbus/objectstore/internal/ledger"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
	"github.com/blobbus/blobbus/objectstore/internal/work"
)

const (
	// sweepBatch bounds the holds that one sweep takes from each stream.
	sweepBatch = 10000
	// searchTime is how long one sweep may spend on reading users' streams.
	searchTime = 2 * time.Second
)

// A Watcher looks at the users' streams for one BlobServer. What it remembers
// between sweeps only saves work: a successor searches again.
type Watcher struct {
	cat       *catalog.Catalog
	keepAfter time.Duration
	subjects  subjectLookup

	// Only Sweep uses the rest.
	graph    graph
	scans    map[scanKey]*scan
	searches map[holdID]*search   // for the holds that have ended
	progress map[string]*progress // by stream
}

// New returns a Watcher that keeps a body for keepAfter once its last message has gone.
func New(cat *catalog.Catalog, keepAfter time.Duration) *Watcher {
	return &Watcher{
		cat: cat, keepAfter: keepAfter, subjects: subjectLookup{cat: cat},
		scans: map[scanKey]*scan{}, searches: map[holdID]*search{},
	}
}

// A holdID names one state of a hold, so that a decision about it does not
// apply once its owner has bound or renewed it.
type holdID struct {
	key            wire.Key
	name, stream   string
	sequence       uint64
	since, expires ledger.Time
}

func idOf(key wire.Key, h ledger.Hold) holdID {
	return holdID{key, h.Name, h.Stream, h.Sequence, h.Since, h.Expires}
}

func (id holdID) in(r *ledger.Record) bool {
	if !r.Live() {
		return false
	}
	h, ok := r.Hold(id.name)
	return ok && idOf(id.key, h) == id
}

// update applies a rule to a record that still has the hold.
func (w *Watcher) update(ctx context.Context, id holdID, rule ledger.Change) (*ledger.Record, error) {
	return w.cat.Update(ctx, id.key, func(r *ledger.Record) (*ledger.Record, error) {
		if !id.in(r) {
			return r, nil
		}
		return rule(r)
	})
}

// A sweep is one call to Sweep.
type sweep struct {
	*Watcher
	deadline time.Time
	infos    map[string]infoResult
}

// Sweep takes the holds that have run out among the expired records, and those
// whose message has gone. It drops each once no stream has a copy without a
// hold, which may take several sweeps. Calls must not overlap.
func (w *Watcher) Sweep(ctx context.Context, expired []ledger.Entry, now ledger.Time) error {
	s := &sweep{Watcher: w, infos: map[string]infoResult{}}
	for _, e := range expired {
		for _, h := range e.Holds {
			if h.ForMessage() && h.Expires != 0 && h.Expires <= now {
				w.ended(ledger.Binding{Key: e.Key, Hold: h})
			}
		}
	}
	probeErr := w.probeStreams(ctx)
	maps.DeleteFunc(w.searches, func(id holdID, _ *search) bool { return !id.in(w.cat.Ledger.View.Peek(id.key).Record) })
	w.pruneScans()
	return errors.Join(probeErr, w.dropUncaptured(ctx), w.refreshGraph(ctx), s.dropSearched(ctx), s.holdCopiesEarly(ctx))
}

// ended begins the search that must come before a hold is dropped.
func (w *Watcher) ended(b ledger.Binding) {
	if id := idOf(b.Key, b.Hold); w.searches[id] == nil {
		w.searches[id] = w.newSearch(b)
	}
}

// dropSearched goes on with the searches, and drops the hold of each that is over.
func (s *sweep) dropSearched(ctx context.Context) (err error) {
	s.deadline = time.Now().Add(searchTime)
	var over []*search
	// With the oldest first, one scan of a stream serves them all.
	for _, q := range slices.SortedFunc(maps.Values(s.searches), func(a, b *search) int { return cmp.Compare(a.since, b.since) }) {
		searchErr := s.conclude(ctx, q)
		if searchErr == nil {
			over = append(over, q)
		} else if !errors.Is(searchErr, errNotYet) {
			err = cmp.Or(err, searchErr)
		}
	}
	return cmp.Or(s.drop(ctx, over, s.keepAfter), err)
}

// drop ends holds, at once or after keepAfter.
func (w *Watcher) drop(ctx context.Context, over []*search, keepAfter time.Duration) error {
	return work.InParallel(ctx, over, func(q *search) error {
		_, err := w.update(ctx, q.id(), func(r *ledger.Record) (*ledger.Record, error) {
			now := w.cat.Ledger.Now()
			if keepAfter > 0 {
				return r.SetHold(ledger.Hold{Name: q.Hold.Name, At: q.Hold.At, Expires: now.Add(keepAfter)})
			}
			return r.Release(q.Hold.Name, now), nil
		})
		return err
	})
}
