// Package streamhold decides whether a message in a stream still refers to a blob.
package streamhold

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore/internal/catalog"
	"github.com/blobbus/blobbus/objectstore/internal/jsapi"
	"github.com/blobbus/blobbus/objectstore/internal/ledger"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
	"github.com/blobbus/blobbus/objectstore/internal/work"
)

// sweepBatch bounds the holds that one sweep drops for each stream.
const sweepBatch = 10000

// How many messages of users' streams one sweep reads.
const (
	searchesPerSweep = 2048
	probesPerSweep   = 256 // in each stream that has gaps
	idleProbes       = 2   // in each stream that has none
)

// clockSlack covers the difference between two NATS nodes' clocks.
const clockSlack = 2 * time.Second

// A Watcher looks at the users' streams for one BlobServer. It remembers how far
// it has come, which only saves work.
type Watcher struct {
	cat      *catalog.Catalog
	searches map[searchKey]search
	cursors  map[string]uint64 // the next sequence to probe
	missing  map[string]bool   // streams that the last sweep did not find
}

// New returns a Watcher.
func New(cat *catalog.Catalog) *Watcher { return &Watcher{cat: cat} }

// Sweep settles the pending holds of the expired records, and drops the holds
// whose message has gone. Calls must not overlap.
func (w *Watcher) Sweep(ctx context.Context, expired []ledger.Entry, now ledger.Time) error {
	return errors.Join(w.settlePending(ctx, expired, now), w.followStreams(ctx))
}

type searchKey struct {
	key   wire.Key
	hold  string
	since ledger.Time
}

type search struct{ next, last uint64 }

// Bind ties a pending hold to the message that its publisher names.
func (w *Watcher) Bind(ctx context.Context, req wire.Bind) (wire.None, error) {
	if err := wire.CheckToken("stream name", req.Stream); err != nil {
		return wire.None{}, err
	}
	if req.Sequence == 0 || req.Sequence >= 1<<63 {
		return wire.None{}, wire.Invalid("%d is not a sequence: pass the one in the publish's acknowledgement", req.Sequence)
	}
	info, err := w.cat.API.Info(ctx, req.Stream)
	if errors.Is(err, jsapi.ErrNoStream) {
		err = wire.Invalid("the BlobServer sees no stream %q: it must be in the BlobServer's account and JetStream domain", req.Stream)
	}
	if err != nil {
		return wire.None{}, err
	}
	_, err = w.cat.Update(ctx, req.Key, ledger.MustLive(req.Key, func(r *ledger.Record) (*ledger.Record, error) {
		return ledger.Bind(r, req.Hold, req.Stream, ledger.Time(info.Created.UnixNano()), req.Sequence)
	}))
	return wire.None{}, err
}

// refersTo reports whether a stored message carries a reference to a key.
func refersTo(msg jsapi.Stored, key wire.Key) bool {
	return slices.Contains(strings.Fields(msg.Header.Get(wire.RefHeader)), "key="+key.String())
}

// settlePending decides the pending holds that have run out. Their publisher
// may have died after the publish, so the stream is searched before one goes.
func (w *Watcher) settlePending(ctx context.Context, expired []ledger.Entry, now ledger.Time) (err error) {
	before := w.searches
	w.searches = map[searchKey]search{}
	budget := searchesPerSweep
	for _, e := range expired {
		for _, h := range e.Holds {
			if h.Subject == "" || h.Expires > now {
				continue
			}
			id := searchKey{e.Key, h.Name, h.Since}
			at := before[id]
			if budget > 0 && ctx.Err() == nil {
				budget--
				err = cmp.Or(err, w.settle(ctx, e.Key, h, &at, &budget))
			}
			w.searches[id] = at
		}
	}
	return err
}

func (w *Watcher) settle(ctx context.Context, key wire.Key, pending ledger.Hold, at *search, budget *int) error {
	decide := func(rule ledger.Change) error {
		_, err := w.cat.Update(ctx, key, func(r *ledger.Record) (*ledger.Record, error) {
			if r.Live() {
				if h, ok := r.Hold(pending.Name); ok && h.Since == pending.Since && h.Expires == pending.Expires {
					return rule(r)
				}
			}
			return r, nil // Its publisher has bound or renewed it meanwhile.
		})
		return err
	}
	drop := func(r *ledger.Record) (*ledger.Record, error) {
		return r.Release(pending.Name, w.cat.Ledger.Now()), nil
	}

	var names struct {
		Streams []string `json:"streams"`
	}
	if err := w.cat.API.Do(ctx, "STREAM.NAMES", map[string]string{"subject": pending.Subject}, &names); err != nil {
		return err
	}
	if len(names.Streams) == 0 {
		return decide(drop)
	}
	stream := names.Streams[0]
	info, err := w.cat.API.Info(ctx, stream)
	if err != nil {
		return err
	}
	subject := pending.Subject
	if info.Config.SubjectTransform != nil {
		subject = ">"
	}
	at.last = cmp.Or(at.last, info.State.LastSeq)
	for ; at.next <= at.last; *budget-- {
		if *budget <= 0 {
			return nil
		}
		query := jsapi.Query{Seq: at.next, NextOn: subject}
		if at.next == 0 {
			query.Since = new(pending.Since.Add(-clockSlack).Std())
		}
		msg, err := w.cat.API.Get(ctx, stream, query)
		if errors.Is(err, jsapi.ErrNoMessage) {
			break
		}
		if err != nil {
			return err
		}
		if refersTo(msg, key) {
			return decide(func(r *ledger.Record) (*ledger.Record, error) {
				return ledger.Bind(r, pending.Name, stream, ledger.Time(info.Created.UnixNano()), msg.Seq)
			})
		}
		at.next = msg.Seq + 1
	}
	return decide(drop)
}

// followStreams drops the holds whose message has left its stream. Only a
// definite answer frees anything.
func (w *Watcher) followStreams(ctx context.Context) (err error) {
	cursors, missing := w.cursors, w.missing
	w.cursors, w.missing = map[string]uint64{}, map[string]bool{}
	for _, stream := range w.cat.Ledger.View.Streams() {
		// The holds are read before the stream, so none is newer than its state.
		oldest := w.cat.Ledger.View.Bindings(stream, 0, 1)
		revision := w.cat.Ledger.Revision()
		info, infoErr := w.cat.API.Info(ctx, stream)
		var gone []ledger.Binding
		switch {
		case errors.Is(infoErr, jsapi.ErrNoStream):
			// A node that is catching up may say so once.
			if w.missing[stream] = true; missing[stream] {
				gone = w.cat.Ledger.View.Bindings(stream, 0, sweepBatch)
			}
		case infoErr != nil:
			err = cmp.Or(err, bus.Errorf(wire.ErrUnavailable, "stream %s: %w", stream, infoErr))
		case len(oldest) > 0:
			var probeErr error
			gone, w.cursors[stream], probeErr = w.probe(ctx, info, oldest[0].Hold, cursors[stream])
			err = cmp.Or(err, probeErr)
		}
		gone = slices.DeleteFunc(gone, func(b ledger.Binding) bool { return w.cat.Ledger.View.Peek(b.Key).Revision > revision })
		err = cmp.Or(err, work.InParallel(ctx, gone, func(b ledger.Binding) error {
			_, err := w.cat.Update(ctx, b.Key, ledger.IfLive(func(r *ledger.Record) *ledger.Record {
				return r.Drop(w.cat.Ledger.Now(), func(h ledger.Hold) bool {
					return h.Name == b.Hold.Name && h.Stream == stream && h.Sequence == b.Hold.Sequence && h.Created == b.Hold.Created
				})
			}))
			return err
		}))
	}
	return err
}

// probe returns the holds whose message is not in a stream: all below its
// first sequence, and of the others those that it reads, from a cursor on.
func (w *Watcher) probe(ctx context.Context, info *jetstream.StreamInfo, oldest ledger.Hold, cursor uint64) (gone []ledger.Binding, next uint64, err error) {
	stream, state := info.Config.Name, info.State
	if oldest.Sequence < state.FirstSeq {
		gone = slices.DeleteFunc(w.cat.Ledger.View.Bindings(stream, 0, sweepBatch), func(b ledger.Binding) bool { return b.Hold.Sequence >= state.FirstSeq })
	}
	// A stream of the same name and another creation time may be a new one, or
	// a restored one that still has the message. Reading it tells which.
	created := ledger.Time(info.Created.UnixNano())
	limit := idleProbes
	if state.NumDeleted > 0 || oldest.Created != created || state.Msgs == 0 {
		limit = probesPerSweep
	}
	bindings := w.cat.Ledger.View.Bindings(stream, max(cursor, state.FirstSeq), limit)
	for _, b := range bindings {
		msg, err := w.cat.API.Get(ctx, stream, jsapi.Query{Seq: b.Hold.Sequence})
		switch {
		case errors.Is(err, jsapi.ErrNoMessage):
			// Beyond the end of the same file stream, it is a former leader
			// that answers, and does not know the message yet.
			if b.Hold.Sequence <= state.LastSeq || b.Hold.Created != created || info.Config.Storage == jetstream.MemoryStorage {
				gone = append(gone, b)
			}
		case err != nil:
			return gone, b.Hold.Sequence, err
		case !refersTo(msg, b.Key):
			gone = append(gone, b)
		}
		next = b.Hold.Sequence + 1
	}
	if len(bindings) < limit {
		next = 0
	}
	return gone, next, nil
}
