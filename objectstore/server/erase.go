package server

import (
	"context"
	"time"

	"github.com/blobbus/blobbus/objectstore/internal/ledger"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

const (
	erasers        = 4
	erasureBacklog = 4096
)

// delete is a user's deletion. The bytes are gone when it answers.
func (s *Server) delete(ctx context.Context, req wire.Delete) (wire.None, error) {
	_, err := s.updateNow(ctx, req.Key, func(r *ledger.Record) (*ledger.Record, error) {
		if !r.Live() {
			return r, nil
		}
		return r.Remove(req.Force, req.Revision)
	})
	return wire.None{}, err
}

// erase removes the uploads of a record that is deleting, and then the record.
// The mark came first, by compare-and-set: a hold that raced it either won and
// kept the blob, or sees the mark. A put of the same bytes has another upload.
func (s *Server) erase(ctx context.Context, e ledger.Entry) error {
	if e.Record == nil || !e.Deleting {
		return nil
	}
	start := time.Now()
	discard := s.mover.Discard
	if e.Key.Kind() != wire.Artifact {
		discard = s.mover.DiscardLast
	}
	for _, loc := range e.Uploads() {
		// A bucket that is down must not keep the key from being put again.
		// What stays there is an orphan, which the sweep finds.
		if !s.buckets.isDown(loc.Bucket) {
			_ = s.buckets.use(loc.Bucket, func() error { return discard(ctx, e.Key, loc) })
		}
	}
	err := s.ledger.Erase(ctx, e)
	s.observe("purge", e.Size, start, err)
	return err
}

// eraseQuietly leaves a failure to the housekeeper, who sees the mark.
func (s *Server) eraseQuietly(ctx context.Context, e ledger.Entry) { _ = s.erase(ctx, e) }

// eraseLater takes the purges off the caller's path, while the backlog allows.
func (s *Server) eraseLater(ctx context.Context, e ledger.Entry) {
	select {
	case s.erasures <- e:
	default:
		s.eraseQuietly(ctx, e)
	}
}

func (s *Server) eraseQueued(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case e := <-s.erasures:
			s.eraseQuietly(ctx, e)
		}
	}
}

func (s *Server) finishErasures(ctx context.Context) {
	for ctx.Err() == nil {
		select {
		case e := <-s.erasures:
			s.eraseQuietly(ctx, e)
		default:
			return
		}
	}
}
