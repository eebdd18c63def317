package server

import (
	"context"
	"errors"
	"time"

	"github.com/blobbus/blobbus/objectstore/internal/ledger"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// join commits an artifact whose key has a record already. The stored copy is
// trusted only if a BlobServer has verified it and it is still there. If it is
// not, the new upload takes its place, and the holds stay.
func (s *Server) join(ctx context.Context, old *ledger.Record, req wire.Commit) (*ledger.Record, error) {
	// A call that will be refused is refused before it costs anything.
	if _, _, err := old.Order(req.Caller, req.Hold.Name, s.ledger.Revision()); err != nil {
		return nil, err
	}
	present, broken := s.inspect(ctx, old)
	if !old.Lost && present && (broken || !old.Verified) {
		if err := s.launchMend(old, broken).poll(ctx); errors.Is(err, errPending) {
			return nil, err
		}
		var err error
		if old, err = s.ledger.Get(ctx, old.Key); err != nil {
			return nil, err
		}
		if !old.Live() {
			return nil, errRaced
		}
		present, broken = s.inspect(ctx, old)
	}
	if old.Lost || !old.Verified || !present || broken {
		if req.Location == nil {
			return nil, wire.NotFound(old.Key)
		}
		replacing := s.tasks.launch("replace "+req.Location.Upload, req.Size, func(ctx context.Context) (finding, error) {
			return repaired, s.replace(ctx, old, req)
		})
		if err := replacing.poll(ctx); err != nil {
			return nil, err
		}
	}

	hold := ledger.NewHold(req.Hold, s.ledger.Now(), s.revisionFor(ctx, req.Caller))
	r, err := s.update(ctx, old.Key, func(r *ledger.Record) (*ledger.Record, error) {
		if !r.Live() || r.Lost || !r.Verified {
			return nil, errRaced
		}
		next, fresh, err := r.Order(req.Caller, hold.Name, hold.At)
		if fresh {
			next, err = next.Join(hold)
		}
		if err != nil || req.Location == nil {
			return next, err
		}
		return next.Release(replaceHold(req.Location.Upload), s.ledger.Now()), nil
	})
	if err != nil {
		return nil, err
	}
	if loc := req.Location; loc != nil && !r.Names(loc.Upload) {
		_, _ = s.removeOrphan(ctx, loc.Bucket, loc.Upload) // If this fails the sweep does it.
	}
	s.announceBlob(wire.Committed, r)
	return r, nil
}

// inspect counts the chunks of a record's copies. One that does not answer is
// neither present nor broken.
func (s *Server) inspect(ctx context.Context, r *ledger.Record) (present, broken bool) {
	for _, loc := range r.Copies() {
		if !s.buckets.isDown(loc.Bucket) {
			whole, err := s.whole(ctx, loc, r.Size)
			present, broken = present || whole, broken || err == nil && !whole
		}
	}
	return present, broken
}

// replace makes a new upload the record's copy, after reading all of it: a
// wrong one must not displace a copy that is only out of reach.
func (s *Server) replace(ctx context.Context, old *ledger.Record, req wire.Commit) error {
	loc := *req.Location
	if err := s.requireWhole(ctx, loc, req.Size); err != nil {
		return err
	}
	truth := old.With(func(r *ledger.Record) { r.Size, r.Head = req.Size, req.Head })
	if err := s.verify(ctx, truth, loc, nil); err != nil || old.Local.Upload == loc.Upload {
		return err
	}
	// An HA copy is made anew if it is broken, but not if it is only silent.
	dropHA := old.HA != nil
	if dropHA && !old.Lost {
		whole, err := s.whole(ctx, *old.HA, old.Size)
		dropHA = err == nil && !whole
	}
	// The record may have no hold. Were it deleted between taking this upload
	// and the put's own hold, the upload would go with it.
	guard := ledger.Hold{Name: replaceHold(loc.Upload), Expires: s.ledger.Now().Add(time.Minute)}
	_, err := s.update(ctx, old.Key, func(r *ledger.Record) (*ledger.Record, error) {
		if !sameCopies(r, old) {
			return nil, errRaced
		}
		return r.SetHold(guard)
	})
	if err == nil {
		_, err = s.attach(ctx, truth, loc, dropHA)
	}
	return err
}

func replaceHold(upload string) string { return "put-" + upload }
