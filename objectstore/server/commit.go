package server

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"sync"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore/internal/chunk"
	"github.com/blobbus/blobbus/objectstore/internal/ledger"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// errRaced means that the record changed under a commit, which starts over.
var errRaced = errors.New("the record changed")

const maxCommitRounds = 16

func (s *Server) layout(context.Context, wire.None) (wire.Layout, error) {
	return s.buckets.layout, nil
}

// begin refuses an artifact that cannot fit before it is sent, and says
// whether it may be stored already.
func (s *Server) begin(ctx context.Context, req wire.Begin) (wire.Begun, error) {
	begun := wire.Begun{Layout: s.buckets.layout}
	if err := wire.CheckJob(req.Job); err != nil || req.Size < 0 {
		return begun, err
	}
	if begun.Familiar = s.ledger.Familiar(req.Job, req.Size, req.Head); begun.Familiar {
		return begun, nil
	}
	return begun, s.makeFit(ctx, need{job: req.Job, size: req.Size})
}

func (s *Server) commit(ctx context.Context, req wire.Commit) (wire.Placed, error) {
	if err := s.checkCommit(ctx, req); err != nil {
		return wire.Placed{}, err
	}
	for range maxCommitRounds {
		r, err := s.tryExisting(ctx, req)
		var added int64
		if r == nil && err == nil {
			if r, err = s.create(ctx, req); err == nil {
				added = req.Size
			}
		}
		if !errors.Is(err, errRaced) {
			placed, err := s.placed(ctx, r, req.Hold, req.Durable, err)
			placed.Added = added
			return placed, err
		}
	}
	return wire.Placed{}, bus.Errorf(wire.ErrUnavailable, "blob %s is put and deleted too fast to commit: try again", req.Key())
}

func (s *Server) checkCommit(ctx context.Context, req wire.Commit) error {
	if err := cmp.Or(req.Check(), s.checkHold(ctx, req.Hold)); err != nil {
		return err
	}
	switch {
	case len(req.Digest) != sha256.Size:
		return wire.Invalid("the digest has %d bytes: send the %d of a SHA-256", len(req.Digest), sha256.Size)
	case req.Location == nil && req.Kind == wire.Artifact:
		return nil
	case req.Location == nil:
		return wire.Invalid("the commit names no upload")
	}
	if err := req.Location.Check(s.bus.Namespace(), req.Size); err != nil {
		return err
	}
	if bucket := req.Location.Bucket; wire.TierOf(bucket) != wire.LocalTier || wire.InMemory(bucket) && req.Kind != wire.Message {
		return wire.Invalid("bucket %s does not take a new %s: ask for the layout", bucket, req.Kind)
	}
	// Deleting one of two blobs that share an upload would take the other's bytes.
	if owner := s.ledger.Owner(req.Location.Upload); owner.Record != nil && owner.Key != req.Key() {
		return wire.Invalid("upload %s belongs to another blob", req.Location.Upload)
	}
	return nil
}

// tryExisting commits onto a record that is there, and returns nil if none is.
func (s *Server) tryExisting(ctx context.Context, req wire.Commit) (*ledger.Record, error) {
	key := req.Key()
	// A message's key is new unless the call is a repeat, which the write of
	// its record will show. That spares every first call a read.
	old := s.ledger.Peek(key).Record
	if old != nil || req.Kind == wire.Artifact {
		var err error
		if old, err = s.ledger.Get(ctx, key); err != nil {
			return nil, err
		}
	}
	switch {
	case old != nil && req.Location != nil && old.Born == req.Location.Upload:
		return s.finishCommit(ctx, old, true, func() error { return s.requireWhole(ctx, *old.Local, old.Size) })
	case old.Live():
		return s.join(ctx, old, req)
	case req.Location == nil:
		return nil, wire.NotFound(key)
	case old != nil:
		return nil, s.erase(ctx, s.ledger.Peek(key))
	}
	return nil, nil
}

// create writes the record of a new blob, with its first hold.
func (s *Server) create(ctx context.Context, req wire.Commit) (*ledger.Record, error) {
	key, loc := req.Key(), req.Location
	// Others may find an artifact's record and build on it, so its count comes
	// first, even of one chunk: a late repeat of a commit whose blob has gone must
	// not bring its hold back. A message's runs beside the writes.
	counted := func() error { return nil }
	if req.Kind != wire.Artifact {
		counted = s.count(ctx, *loc, req.Size)
		defer counted() //nolint:errcheck // This only waits for its goroutine.
	} else if err := s.requireWhole(ctx, *loc, req.Size); err != nil {
		return nil, err
	}
	durable := req.Durable || req.Kind == wire.Artifact
	release, err := s.admit(ctx, s.needOf(req, durable))
	if err != nil {
		return nil, err
	}
	now, revision := s.ledger.Now(), s.revisionFor(ctx, req.Caller)
	fresh := &ledger.Record{
		Key: key, Size: req.Size, Digest: req.Digest, Head: req.Head, Label: req.Label, Created: now,
		Born: loc.Upload, PutAt: revision, Local: loc, Durable: durable,
		Holds: []ledger.Hold{ledger.NewHold(req.Hold, now, revision)},
	}
	fresh, _, _ = fresh.Order(req.Caller, req.Hold.Name, revision)
	if req.Kind == wire.Artifact { // No other key is ever used twice.
		fresh.Floor = revision + 1
	}
	if fresh.AwaitsCopy(s.policy.HasHA) {
		fresh.Copier = s.id
	}
	r, err := s.update(ctx, key, func(r *ledger.Record) (*ledger.Record, error) {
		if r != nil {
			return nil, errRaced
		}
		return fresh, nil
	})
	release()
	if err != nil {
		return nil, err
	}
	s.bytesPut.Add(req.Size)
	return s.finishCommit(ctx, r, false, counted)
}

// count begins to check that an upload has all its chunks, and returns the
// function that waits for the verdict. The sweep purges an upload whole, so if
// the count is right at any time, and the last chunk is there when the meta
// message is written, all of them are.
func (s *Server) count(ctx context.Context, loc wire.Location, size int64) (verdict func() error) {
	if loc.Chunks(size) == 1 {
		return func() error { return nil }
	}
	done := make(chan error, 1)
	go func() { done <- s.requireWhole(ctx, loc, size) }()
	return sync.OnceValue(func() error { return <-done })
}

func (s *Server) requireWhole(ctx context.Context, loc wire.Location, size int64) error {
	whole, err := s.whole(ctx, loc, size)
	if err == nil && !whole {
		return chunk.Expired(loc.Upload)
	}
	return err
}

// finishCommit does what follows the record. A repeat of the commit comes here
// too, and completes whatever is missing.
func (s *Server) finishCommit(ctx context.Context, r *ledger.Record, repeat bool, counted func() error) (*ledger.Record, error) {
	if !r.Live() {
		return nil, bus.Errorf(wire.ErrNotFound, "blob %s was deleted as soon as it was stored", r.Key)
	}
	if !r.Verified {
		err := s.seal(ctx, r, *r.Local, repeat)
		if err == nil {
			err = counted()
		}
		if errors.Is(err, wire.ErrExpired) {
			left, _ := s.updateNow(ctx, r.Key, ledger.IfLive(func(now *ledger.Record) *ledger.Record { return now.Disown(r.Born) }))
			switch {
			case !left.Live():
			case left.Born == r.Born && left.Verified && !left.Lost && left.Local.Upload != r.Local.Upload:
				r, err = left, nil // Another put's upload has taken this one's place.
			default:
				s.launchMend(left, true) // Others rely on the record, so it is marked as lost instead.
			}
		}
		if err != nil {
			return nil, err
		}
	}
	s.announceBlob(wire.Committed, r)
	return r, nil
}

// seal makes a copy that a record names safe to rely on: out of the sweep's
// reach, and visible to stock clients. With lookFirst it writes no second meta
// message; one that is there proves an earlier seal.
func (s *Server) seal(ctx context.Context, r *ledger.Record, loc wire.Location, lookFirst bool) error {
	switch kept, err := s.ledger.Keep(ctx, loc.Upload); {
	case err != nil:
		return err
	case !kept:
		return chunk.Expired(loc.Upload)
	}
	return s.buckets.use(loc.Bucket, func() error {
		if lookFirst {
			if upload, _, err := s.mover.ReadMeta(ctx, loc.Bucket, r.Key); err != nil || upload == loc.Upload {
				return err
			}
		}
		err := s.mover.WriteMeta(ctx, r.Key, r.Size, r.Digest, loc)
		if errors.Is(err, wire.ErrFull) && s.evictFrom(ctx, loc.Bucket, 1) {
			err = s.mover.WriteMeta(ctx, r.Key, r.Size, r.Digest, loc)
		}
		return err
	})
}

func (s *Server) whole(ctx context.Context, loc wire.Location, size int64) (whole bool, err error) {
	err = s.buckets.use(loc.Bucket, func() error {
		whole, err = s.mover.Whole(ctx, loc, size)
		return err
	})
	return whole, err
}

// placed answers a commit or a hold. It starts the HA copy if one is due, and
// for a durable call waits for it. That wait does not use up the call's hold.
func (s *Server) placed(ctx context.Context, r *ledger.Record, hold wire.HoldSpec, durable bool, err error) (wire.Placed, error) {
	for err == nil && r.AwaitsCopy(s.policy.HasHA) {
		copying := s.launchMend(r, false)
		if !durable {
			break
		}
		if err = copying.poll(ctx); err == nil {
			r, err = s.get(ctx, r.Key)
		} else if errors.Is(err, errPending) && hold.TTL > 0 {
			_, _ = s.update(ctx, r.Key, ledger.IfLive(func(r *ledger.Record) *ledger.Record { // The next poll tries again.
				return r.Prolong(hold.Name, s.ledger.Now().Add(hold.TTL))
			}))
		}
	}
	switch {
	case errors.Is(err, errPending):
		return wire.Placed{Wait: s.pending()}, nil
	case err != nil:
		return wire.Placed{}, err
	case r.Lost && durable:
		return wire.Placed{}, bus.Errorf(wire.ErrLost, "blob %s was damaged, or does not match its digest: put it again", r.Key)
	}
	return wire.Placed{Info: r.Info(s.policy)}, nil
}
