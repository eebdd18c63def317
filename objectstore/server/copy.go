package server

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore/internal/chunk"
	"github.com/blobbus/blobbus/objectstore/internal/ledger"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// persistAbove is the size from which a copy outlasts a change of leader,
// rather than begin again.
const persistAbove = 256 << 20

// replicate makes a new copy in a tier from the record's copies, checks it
// against the digest, and attaches it in place of the one there. Each attempt
// has its own upload. After a failure it returns r as it was.
func (s *Server) replicate(ctx context.Context, r *ledger.Record, tier wire.Tier) (_ *ledger.Record, err error) {
	defer func(start time.Time) { s.observe("copy", r.Size, start, err) }(time.Now())
	bucket, upload := s.buckets.pick(tier, wire.ClassOf(r.Key.Kind())), wire.NewID()
	sources := r.Copies()
	if tier == wire.LocalTier && r.HA != nil {
		sources[0], sources[1] = sources[1], sources[0]
	}
	reader := s.mover.Read(chunk.Download{Size: r.Size, To: r.Size, Locations: sources})
	defer reader.Close()
	written, err := s.mover.Write(ctx, chunk.Upload{
		Bucket: bucket, ID: upload, ChunkSize: chunk.Size(s.buckets.layout.MaxPayload), Codec: r.Local.Codec, MaxSize: r.Size,
		Rest: &source{ctx: ctx, reader: reader}, Persist: r.Size > persistAbove,
		MakeRoom: func(ctx context.Context) bool { return s.evictFrom(ctx, bucket, r.Size) },
		Unsend:   func(ctx context.Context, seq uint64) error { return s.mover.DeleteChunk(ctx, bucket, upload, seq) },
	})
	if _, ofSource := errors.AsType[chunk.SourceError](err); ofSource && r.HA == nil {
		err = s.buckets.use(r.Local.Bucket, func() error { return err })
	} else if !ofSource && tier == wire.LocalTier && err != nil {
		err = s.buckets.use(bucket, func() error { return err })
	}
	if err == nil && !bytes.Equal(written.Digest[:], r.Digest) {
		err = errDigest
	}
	var next *ledger.Record
	if err == nil {
		next, err = s.attach(ctx, r, written.Location, false)
	}
	if err == nil {
		return next, nil
	}
	s.withdraw(ctx, r.Key, wire.Location{Bucket: bucket, Upload: upload})
	if errors.Is(err, wire.ErrExpired) {
		err = bus.Errorf(wire.ErrUnavailable, "the copy of blob %s stalled and was swept: try again", r.Key)
	}
	return r, err
}

// attach makes a verified upload the record's copy in its tier, provided that
// the record still has the copies that seen has. It takes two writes: the first
// keeps the upload from the sweep, and only the second lets anyone rely on it.
func (s *Server) attach(ctx context.Context, seen *ledger.Record, loc wire.Location, dropHA bool) (*ledger.Record, error) {
	_, err := s.update(ctx, seen.Key, func(r *ledger.Record) (*ledger.Record, error) {
		if !sameCopies(r, seen) {
			return nil, errRaced
		}
		return r.With(func(r *ledger.Record) { r.Next = &loc }), nil
	})
	if err == nil {
		err = s.seal(ctx, seen, loc, false)
	}
	if err != nil {
		return nil, err
	}
	r, err := s.update(ctx, seen.Key, func(r *ledger.Record) (*ledger.Record, error) {
		if !sameCopies(r, seen) || r.Next == nil || r.Next.Upload != loc.Upload {
			return nil, errRaced
		}
		return r.With(func(r *ledger.Record) {
			r.Size, r.Head, r.Next, r.Verified, r.Lost = seen.Size, seen.Head, nil, true, false
			if wire.TierOf(loc.Bucket) == wire.HATier {
				r.HA, r.Copier = &loc, ""
				return
			}
			if r.Local, r.Shared = &loc, true; dropHA {
				r.HA = nil
			}
		}), nil
	})
	if err != nil {
		return nil, err
	}
	for _, old := range seen.Copies() {
		if !r.Names(old.Upload) && !s.buckets.isDown(old.Bucket) {
			_ = s.mover.Discard(ctx, r.Key, old) // If this fails the sweep does it.
		}
	}
	return r, nil
}

// withdraw removes a copy that failed or lost a race, as far as it can; the
// sweep does the rest. A rival's meta message may go with it, and is restored.
func (s *Server) withdraw(ctx context.Context, key wire.Key, loc wire.Location) {
	r, err := s.update(ctx, key, ledger.IfLive(func(r *ledger.Record) *ledger.Record {
		if r.Next == nil || r.Next.Upload != loc.Upload {
			return r
		}
		return r.With(func(r *ledger.Record) { r.Next = nil })
	}))
	if err != nil || s.buckets.isDown(loc.Bucket) {
		return
	}
	if removed, _ := s.ledger.RemoveOrphan(ctx, loc.Bucket, loc.Upload, func() error { return s.mover.Discard(ctx, key, loc) }); removed && r.Live() {
		s.restoreMeta(ctx, key, loc.Bucket)
	}
}

// restoreMeta makes a key's newest meta message in a bucket name its copy there.
func (s *Server) restoreMeta(ctx context.Context, key wire.Key, bucket string) {
	if r, _ := s.ledger.Get(ctx, key); r.Live() && !r.Lost {
		for _, loc := range r.Copies() {
			if loc.Bucket == bucket {
				_ = s.seal(ctx, r, loc, true) // If this fails the next scan does it.
			}
		}
	}
}

// source makes an io.Reader of a download.
type source struct {
	ctx    context.Context
	reader *chunk.Reader
	rest   []byte
}

func (s *source) Read(p []byte) (n int, err error) {
	if len(s.rest) == 0 {
		s.rest, err = s.reader.Next(s.ctx)
	}
	n = copy(p, s.rest)
	s.rest = s.rest[n:]
	return n, err
}
