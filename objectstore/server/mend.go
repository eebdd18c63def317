package server

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"strconv"
	"time"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore/internal/chunk"
	"github.com/blobbus/blobbus/objectstore/internal/ledger"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// A finding is what mending a blob came to.
type finding int

const (
	sound finding = iota
	repaired
	lost
)

// A pacer slows a background check down. It may be nil.
type pacer func(ctx context.Context, bytes int) error

var errDigest = bus.Errorf(wire.ErrCorrupt, "the bytes do not match their SHA-256 digest")

func (s *Server) launchMend(r *ledger.Record, thorough bool) *task {
	key := r.Key
	return s.tasks.launch(key.String()+" "+strconv.FormatBool(thorough), r.Size, func(ctx context.Context) (finding, error) {
		found, err := s.mend(ctx, key, thorough, nil)
		if err != nil && ctx.Err() == nil && s.chores.failures.note(key) {
			s.log.Warn("cannot copy or check a blob yet; will try again", "key", key, "error", err)
		}
		return found, err
	})
}

// report hears from a reader that met a bad copy. The reader's word decides
// nothing: the copies are read again here.
func (s *Server) report(_ context.Context, req wire.Target) (wire.None, error) {
	if e := s.ledger.Peek(req.Key); e.Live() {
		s.launchMend(e.Record, true)
	}
	return wire.None{}, nil
}

func (s *Server) stillCopying(_ context.Context, req wire.Target) (wire.None, error) {
	if e := s.ledger.Peek(req.Key); e.Live() {
		s.launchMend(e.Record, false)
	}
	return wire.None{}, nil
}

// mend gives a blob the copies that it should have. When thorough it first
// reads those that it has, and replaces the bad ones.
func (s *Server) mend(ctx context.Context, key wire.Key, thorough bool, pace pacer) (finding, error) {
	r, err := s.ledger.Get(ctx, key)
	if err != nil || !r.Live() {
		return sound, err
	}
	awaitsCopy := r.AwaitsCopy(s.policy.HasHA)
	var bad []wire.Location
	var unreachable error
	for _, loc := range r.Copies() {
		var err error
		if thorough || !r.Verified {
			// Its commit may have died half way.
			err = s.seal(ctx, r, loc, true)
		}
		if err == nil && (thorough || !r.Verified && !awaitsCopy) {
			err = s.verify(ctx, r, loc, pace)
		}
		if chunk.Bad(err) || errors.Is(err, wire.ErrExpired) {
			bad = append(bad, loc)
			s.noteDamage(ctx, key, loc, err)
		} else {
			unreachable = cmp.Or(unreachable, err)
		}
	}

	switch {
	case len(bad) == 1 && r.HA == nil:
		return s.markLost(ctx, r)
	case unreachable != nil && (r.HA == nil || len(bad) > 0):
		return sound, unreachable
	case len(bad) == 0 && unreachable == nil && (thorough || !awaitsCopy):
		if r, err = s.markSound(ctx, r, thorough || !r.Verified); err != nil || !r.Live() {
			return sound, err
		}
	}

	// Two copies that are bad in different places still make a whole blob.
	found := sound
	for _, loc := range bad {
		if r, err = s.replicate(ctx, r, wire.TierOf(loc.Bucket)); err != nil {
			break
		}
		found = repaired
		s.log.Info("repaired a copy", "key", key, "tier", wire.TierOf(loc.Bucket))
	}
	if err == nil && r.AwaitsCopy(s.policy.HasHA) {
		tier := wire.HATier
		if !s.policy.HasHA {
			tier = wire.LocalTier // Out of memory and onto a disk.
		}
		r, err = s.replicate(ctx, r, tier)
	}
	switch {
	case chunk.Bad(err):
		if len(bad) == 0 {
			s.noteDamage(ctx, key, *r.Local, err)
		}
		return s.markLost(ctx, r)
	case errors.Is(err, errRaced):
		return found, nil // Another BlobServer, or a deletion, was first.
	}
	return found, cmp.Or(err, unreachable)
}

// verify reads a whole copy and compares it with the record's digest.
func (s *Server) verify(ctx context.Context, r *ledger.Record, loc wire.Location, pace pacer) (err error) {
	defer func(start time.Time) { s.observe("verify", r.Size, start, err) }(time.Now())
	return s.buckets.use(loc.Bucket, func() error {
		reader := s.mover.Read(chunk.Download{Size: r.Size, To: r.Size, Locations: []wire.Location{loc}})
		defer reader.Close()
		hash := sha256.New()
		for {
			data, err := reader.Next(ctx)
			if errors.Is(err, io.EOF) {
				break
			}
			if err == nil && pace != nil {
				err = pace(ctx, len(data))
			}
			if err != nil {
				return err
			}
			hash.Write(data)
		}
		if !bytes.Equal(hash.Sum(nil), r.Digest) {
			return errDigest
		}
		return nil
	})
}

// noteDamage reports a bad copy, unless it only looked so because it was being
// deleted or replaced.
func (s *Server) noteDamage(ctx context.Context, key wire.Key, loc wire.Location, cause error) {
	if errors.Is(cause, wire.ErrExpired) {
		cause = bus.Errorf(wire.ErrCorrupt, "its chunks are gone")
	}
	if r, _ := s.ledger.Get(ctx, key); r.Live() && !r.Lost && r.Names(loc.Upload) {
		s.log.Warn("found a bad copy", "key", key, "bucket", loc.Bucket, "error", cause)
		s.observe("damage", r.Size, time.Now(), cause)
	}
}

// sameCopies reports whether r is live and has the copies that seen had, so
// that what was learnt about them still applies.
func sameCopies(r, seen *ledger.Record) bool {
	upload := func(l *wire.Location) string {
		if l == nil {
			return ""
		}
		return l.Upload
	}
	return r.Live() && upload(r.Local) == upload(seen.Local) && upload(r.HA) == upload(seen.HA)
}

// markSound records a clean check, if there was one, and gives up a new copy
// that a dead BlobServer left half attached.
func (s *Server) markSound(ctx context.Context, seen *ledger.Record, checked bool) (*ledger.Record, error) {
	if (!checked || seen.Verified && !seen.Lost) && seen.Next == nil {
		return seen, nil
	}
	return s.update(ctx, seen.Key, ledger.IfLive(func(r *ledger.Record) *ledger.Record {
		if !sameCopies(r, seen) {
			return r
		}
		return r.With(func(r *ledger.Record) {
			if checked {
				r.Verified, r.Lost = true, false
			}
			if seen.Next != nil && r.Next != nil && r.Next.Upload == seen.Next.Upload {
				r.Next = nil
			}
		})
	}))
}

// markLost keeps the record, its holds and what is left of its copies: readers
// are told why they get nothing, and a new put of the bytes mends it.
func (s *Server) markLost(ctx context.Context, seen *ledger.Record) (finding, error) {
	r, err := s.update(ctx, seen.Key, ledger.IfLive(func(r *ledger.Record) *ledger.Record {
		if !sameCopies(r, seen) || r.Lost {
			return r
		}
		return r.With(func(r *ledger.Record) { r.Lost, r.Next = true, nil })
	}))
	if !r.Live() || !r.Lost {
		return sound, err
	}
	if !seen.Lost {
		s.log.Error("a blob is lost: it has no good copy", "key", r.Key)
	}
	return lost, nil
}
