package ledger

import (
	"context"
	"errors"

	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// A Change maps a record, nil if there is none, to its successor or to itself.
// It may run several times, on another goroutine, and only the last run counts.
type Change func(*Record) (*Record, error)

// A Result is the state that a Change left.
type Result struct {
	Entry
	// Deleted is set for the one caller whose change deleted the blob.
	Deleted bool
}

type change struct {
	apply  Change
	done   bool
	result Result
	err    error
}

// A group is the callers that change one record. Whoever has the turn writes
// for all that are queued, so a fan-out's acknowledgements do not fight.
type group struct {
	turn    chan struct{}
	queue   []*change
	members int
}

// Update applies a change by compare-and-set.
func (l *Ledger) Update(ctx context.Context, key wire.Key, apply Change) (Result, error) {
	mine := &change{apply: spareSuspect(apply, l.Health.Damage(), l.Revision())}
	l.mu.Lock()
	g := l.groups[key]
	if g == nil {
		g = &group{turn: make(chan struct{}, 1)}
		l.groups[key] = g
	}
	g.members++
	g.queue = append(g.queue, mine)
	l.mu.Unlock()

	// The wait is bounded by the time-outs of the writer that has the turn.
	g.turn <- struct{}{}
	if !mine.done {
		l.mu.Lock()
		batch := g.queue
		g.queue = nil
		l.mu.Unlock()
		l.commit(ctx, key, batch)
	}
	<-g.turn

	l.mu.Lock()
	g.members--
	if g.members == 0 {
		delete(l.groups, key)
	}
	l.mu.Unlock()
	return mine.result, mine.err
}

func (l *Ledger) commit(ctx context.Context, key wire.Key, batch []*change) {
	name := blobKey(key)
	// The mirror's record is a guess that the write itself checks. A decision
	// that needs no write has to rest on the leader's.
	e, guess := l.View.Peek(key), true
	err := retry(ctx, func() (err error) {
		for ; ; guess = false {
			if !guess {
				if e.Record, e.Revision, err = read[Record](ctx, l.store, name); err != nil {
					return err
				}
			}
			next := applyAll(e.Record, batch)
			if next != e.Record {
				next = forgetCalls(next, l.Now(), min(l.store.api.Bus.Conn().MaxPayload()/8, 64<<10))
				guess, e.Record = false, next
				e.Revision, err = l.store.write(ctx, name, next, e.Revision)
				return err
			}
			if !guess {
				return nil
			}
		}
	})
	if errors.Is(err, errTooLarge) && len(batch) > 1 {
		for _, c := range batch { // Fail only the change that is to blame.
			l.commit(ctx, key, []*change{c})
		}
		return
	}
	if err != nil && ctx.Err() != nil {
		err = errors.Join(wire.ErrUnavailable, err) // The others' calls are still wanted.
	}
	for _, c := range batch {
		c.done, c.result.Revision = true, e.Revision
		if err != nil {
			c.result, c.err = Result{}, err
		}
	}
}

func applyAll(r *Record, batch []*change) *Record {
	for _, c := range batch {
		before := r
		var next *Record
		if next, c.err = c.apply(r); c.err == nil {
			r = next
		}
		c.result = Result{Entry: Entry{Record: r}, Deleted: before.Live() && !r.Live()}
	}
	return r
}

// Unchanged is the Change that does nothing.
func Unchanged(r *Record) (*Record, error) { return r, nil }

// IfLive makes a Change of a rule that has nothing to do when the blob is gone.
func IfLive(rule func(*Record) *Record) Change {
	return func(r *Record) (*Record, error) {
		if !r.Live() {
			return r, nil
		}
		return rule(r), nil
	}
}

// MustLive makes a Change of a rule that fails when the blob is gone.
func MustLive(key wire.Key, rule Change) Change {
	return func(r *Record) (*Record, error) {
		if !r.Live() {
			return nil, wire.NotFound(key)
		}
		return rule(r)
	}
}
