package streamhold

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/blobbus/blobbus/objectstore/internal/jsapi"
	"github.com/blobbus/blobbus/objectstore/internal/ledger"
	"github.com/blobbus/blobbus/objectstore/internal/work"
)

// How many messages one sweep reads to see whether they are still there.
const (
	probesPerSweep = 256 // in each stream that has gaps
	idleProbes     = 2   // in each stream that has none
)

// A progress is how far the sweeps have come among the holds of one stream.
type progress struct {
	probed  uint64 // the next sequence to probe
	copied  uint64 // the next sequence whose copies to look for
	targets string // the streams that copy this one, as of copied
}

// probeStreams finds the bound holds whose message has left its stream. Only a
// definite answer counts.
func (w *Watcher) probeStreams(ctx context.Context) (err error) {
	before := w.progress
	w.progress = map[string]*progress{}
	for _, stream := range w.cat.Ledger.View.Streams() {
		w.progress[stream] = cmp.Or(before[stream], &progress{})
		if probeErr := w.probeStream(ctx, stream); probeErr != nil {
			err = cmp.Or(err, fmt.Errorf("stream %s: %w", stream, probeErr))
		}
	}
	return err
}

func (w *Watcher) probeStream(ctx context.Context, stream string) error {
	// The holds are read before the stream, so none is newer than its state.
	oldest := w.cat.Ledger.View.Bindings(stream, 0, 1)
	revision := w.cat.Ledger.Revision()
	info, err := w.cat.API.Info(ctx, stream)
	var gone, deleted []ledger.Binding
	switch {
	case errors.Is(err, jsapi.ErrNoStream):
		gone, err = w.cat.Ledger.View.Bindings(stream, 0, sweepBatch), nil
	case err == nil && len(oldest) > 0:
		gone, err = w.probe(ctx, info, oldest[0].Hold)
	}
	for _, b := range gone {
		switch {
		case w.cat.Ledger.View.Peek(b.Key).Revision > revision:
		case info == nil || b.Hold.Created != createdOf(info):
			deleted = append(deleted, b)
		default:
			w.ended(b)
		}
	}
	return cmp.Or(err, work.InParallel(ctx, deleted, func(b ledger.Binding) error { return w.awaitRestore(ctx, b) }))
}

// awaitRestore keeps a hold whose stream was deleted for the retention, because the
// stream may be restored from a back-up. The search that follows looks there first.
func (w *Watcher) awaitRestore(ctx context.Context, b ledger.Binding) error {
	waiting := b.Hold
	waiting.Expires, waiting.Published = w.cat.Ledger.Now().Add(w.cat.Ledger.Policy.Retention), ""
	_, err := w.update(ctx, idOf(b.Key, b.Hold), func(r *ledger.Record) (*ledger.Record, error) { return r.SetHold(waiting) })
	return err
}

// probe returns the holds whose message is not in a stream: all below its
// first sequence, and of the others those that it reads.
func (w *Watcher) probe(ctx context.Context, info *jetstream.StreamInfo, oldest ledger.Hold) (gone []ledger.Binding, err error) {
	stream, state, created := info.Config.Name, info.State, createdOf(info)
	if oldest.Sequence < state.FirstSeq {
		gone = slices.DeleteFunc(w.cat.Ledger.View.Bindings(stream, 0, sweepBatch), func(b ledger.Binding) bool { return b.Hold.Sequence >= state.FirstSeq })
	}
	// A stream of the same name and another creation time may be a new one, or
	// a restored one that still has the message. Reading it tells which.
	limit := idleProbes
	if state.NumDeleted > 0 || oldest.Created != created || state.Msgs == 0 {
		limit = probesPerSweep
	}
	cursor := &w.progress[stream].probed
	bindings := w.cat.Ledger.View.Bindings(stream, max(*cursor, state.FirstSeq), limit)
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
			return gone, err
		case !refersTo(msg, b.Key):
			gone = append(gone, b)
		case b.Hold.Created != created:
			if err := w.rebind(ctx, b, info); err != nil {
				return gone, err
			}
		}
		*cursor = b.Hold.Sequence + 1
	}
	if len(bindings) < limit {
		*cursor = 0
	}
	return gone, nil
}

// rebind ties a hold to its message in a stream that was restored.
func (w *Watcher) rebind(ctx context.Context, b ledger.Binding, info *jetstream.StreamInfo) error {
	_, err := w.update(ctx, idOf(b.Key, b.Hold), func(r *ledger.Record) (*ledger.Record, error) {
		return ledger.Bind(r, b.Hold.Name, b.Hold.Stream, createdOf(info), b.Hold.Sequence)
	})
	return err
}
