package streamhold

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/blobbus/blobbus/objectstore/internal/jsapi"
	"github.com/blobbus/blobbus/objectstore/internal/ledger"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

const (
	// A scan starts at the time of the publish, but a message's time is that of
	// the node that stored it. The scan allows for usualSkew between the clocks.
	// Before it says that there is no message, it also reads back by maxSkew more
	// than any node's clock was seen to be behind.
	usualSkew = 2 * time.Second
	maxSkew   = time.Hour

	readsPerSweep = 2048 // of each scan
	scanIdle      = 10 * time.Minute
)

// A place is where a message may be, and what its hold would be called.
type place struct {
	stream   string
	holdName string
	origin   string // the stream that it would have been copied from, if any
	sequence uint64 // its sequence, if known
	subject  string // the subject it was published on, if it came straight here
	guess    bool   // nothing points to this stream, so only the clocks that were seen are allowed for
}

// look reports whether a place has a message without a hold that refers to q's
// blob, and gives it one.
func (s *sweep) look(ctx context.Context, q *search, p place) (found bool, err error) {
	info, err := s.info(ctx, p.stream)
	if info == nil || info.State.Msgs == 0 {
		return false, err
	}
	if p.sequence > 0 {
		if p.sequence < info.State.FirstSeq {
			return false, nil
		}
		return s.adopt(ctx, q, p, info, p.sequence)
	}
	filter := ">"
	if p.subject != "" && info.Config.SubjectTransform == nil && !info.Config.AllowMsgSchedules {
		filter = p.subject
	}
	q.ends[p.stream] = cmp.Or(q.ends[p.stream], info.State.LastSeq)
	start := q.since.Add(-usualSkew)
	key := scanKey{stream: p.stream, created: createdOf(info), filter: filter}
	if found, err = s.read(ctx, q, p, info, s.scanFrom(key, info, start), 0); found || err != nil || q.early {
		return found, err
	}
	earliest := start.Add(-s.graph.behind)
	if !p.guess {
		earliest = earliest.Add(-maxSkew)
	}
	key.forSkew = true
	return s.read(ctx, q, p, info, s.scanFrom(key, info, earliest), start)
}

// read goes on with a scan until it has a message for q, or has reached the end
// of q's pass, or a time if that is not zero.
func (s *sweep) read(ctx context.Context, q *search, p place, info *jetstream.StreamInfo, sc *scan, until ledger.Time) (found bool, err error) {
	for {
		for len(sc.found[q.Key]) > 0 {
			if found, err = s.adopt(ctx, q, p, info, sc.found[q.Key][0]); err != nil {
				return false, err
			}
			sc.found[q.Key] = sc.found[q.Key][1:] // It has a hold now, or has gone.
			if found {
				return true, nil
			}
		}
		if sc.next > q.ends[p.stream] || until != 0 && sc.reached > until {
			return false, nil
		}
		if sc.reads >= readsPerSweep || s.outOfTime() {
			return false, errNotYet
		}
		if err := s.advance(ctx, sc, max(info.State.LastSeq, q.ends[p.stream])); err != nil {
			return false, err
		}
	}
}

// adopt gives the message at a sequence a hold, if it refers to q's blob and has none.
func (s *sweep) adopt(ctx context.Context, q *search, p place, info *jetstream.StreamInfo, sequence uint64) (adopted bool, err error) {
	if s.outOfTime() {
		return false, errNotYet
	}
	msg, err := s.cat.API.Get(ctx, p.stream, jsapi.Query{Seq: sequence})
	if errors.Is(err, jsapi.ErrNoMessage) || err == nil && !refersTo(msg, q.Key) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	hold := q.Hold.BoundTo(p.stream, createdOf(info), sequence)
	hold.Name, hold.Since = p.holdName, q.since
	holdsIt := func(h ledger.Hold) bool { return h.Bound() && h.Stream == p.stream && h.Sequence == sequence }
	r, err := s.update(ctx, q.id(), func(r *ledger.Record) (*ledger.Record, error) {
		if slices.ContainsFunc(r.Holds, holdsIt) {
			return r, nil
		}
		return durable(r).SetHold(hold)
	})
	if err != nil || !r.Live() {
		return false, err
	}
	if h, _ := r.Hold(hold.Name); holdsIt(h) {
		return true, nil
	}
	if !slices.ContainsFunc(r.Holds, holdsIt) {
		return false, errNotYet // q's hold has changed, and its next search must find this message again.
	}
	return false, nil
}

type scanKey struct {
	stream  string
	created ledger.Time
	filter  string
	forSkew bool
}

// A scan reads a stream forwards from a time, and notes the references to live
// blobs. Searches share it, so that a message is read once and not once for each.
type scan struct {
	scanKey
	from, reached ledger.Time
	next          uint64 // 0 before the first read
	found         map[wire.Key][]uint64
	rewound       bool // an older search has needed what it had skipped
	reads         int  // in this sweep
	pruned        int  // the size of found when it was last pruned
	used          time.Time
}

// scanFrom returns a scan that misses nothing from a time on.
func (w *Watcher) scanFrom(key scanKey, info *jetstream.StreamInfo, from ledger.Time) *scan {
	sc := w.scans[key]
	rewind := sc != nil && (from < sc.from || sc.next > info.State.LastSeq+1)
	// Skipping ahead saves reading the messages between two large ones. It stops
	// after a rewind, or old and new searches would undo each other's work.
	if sc == nil || rewind || !sc.rewound && from > sc.reached {
		sc = &scan{scanKey: key, from: from, reached: from, found: map[wire.Key][]uint64{}, rewound: rewind}
		w.scans[key] = sc
	}
	sc.used = time.Now()
	return sc
}

// advance reads the next message of a stream that had reached a sequence.
func (w *Watcher) advance(ctx context.Context, sc *scan, last uint64) error {
	query := jsapi.Query{Seq: sc.next, NextOn: sc.filter}
	if sc.next == 0 {
		query.Since = new(sc.from.Std())
	}
	sc.reads++
	msg, err := w.cat.API.Get(ctx, sc.stream, query)
	if errors.Is(err, jsapi.ErrNoMessage) {
		sc.next = last + 1
		return nil
	}
	if err != nil {
		return err
	}
	sc.next, sc.reached = msg.Seq+1, max(sc.reached, ledger.Time(msg.Time.UnixNano()))
	if key, err := wire.ParseKey(referenceIn(msg)); err == nil {
		sc.found[key] = append(sc.found[key], msg.Seq)
	}
	return nil
}

// pruneScans readies the scans for a sweep, and forgets what is of no more use.
func (w *Watcher) pruneScans() {
	maps.DeleteFunc(w.scans, func(_ scanKey, sc *scan) bool { return time.Since(sc.used) > scanIdle })
	for _, sc := range w.scans {
		sc.reads = 0
		if len(sc.found) > 2*sc.pruned {
			maps.DeleteFunc(sc.found, func(key wire.Key, sequences []uint64) bool {
				return len(sequences) == 0 || !w.cat.Ledger.View.Peek(key).Live()
			})
			sc.pruned = len(sc.found)
		}
	}
}
