package server

import (
	"cmp"
	"context"
	"errors"

	"github.com/blobbus/blobbus/objectstore/internal/ledger"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// abort takes back a put that failed or was cancelled.
func (s *Server) abort(ctx context.Context, req wire.Abort) (wire.None, error) {
	if err := s.checkUpload(req.Bucket, req.Upload); err != nil {
		return wire.None{}, err
	}
	// The upload goes first: a commit that is still under way then either
	// fails, or has written the record that the next step finds.
	_, err := s.removeOrphan(ctx, req.Bucket, req.Upload)
	if !req.Key.IsZero() {
		_, disownErr := s.updateNow(ctx, req.Key, ledger.IfLive(func(r *ledger.Record) *ledger.Record { return r.Disown(req.Upload) }))
		err = cmp.Or(disownErr, err)
	}
	if errors.Is(err, wire.ErrBucketDown) {
		err = nil // The sweep removes it when the bucket is back.
	}
	return wire.None{}, err
}

// unsend takes back one chunk of an upload that is still under way.
func (s *Server) unsend(ctx context.Context, req wire.Unsend) (wire.None, error) {
	if err := s.checkUpload(req.Bucket, req.Upload); err != nil {
		return wire.None{}, err
	}
	if _, err := s.ledger.Sync(ctx); err != nil {
		return wire.None{}, err
	}
	if req.Sequence == 0 || s.ledger.Owner(req.Upload).Record != nil {
		return wire.None{}, wire.Invalid("sequence %d is no chunk of an unfinished upload", req.Sequence)
	}
	return wire.None{}, s.buckets.use(req.Bucket, func() error { return s.mover.DeleteChunk(ctx, req.Bucket, req.Upload, req.Sequence) })
}

func (s *Server) checkUpload(bucket, upload string) error {
	if !wire.IsBucket(s.bus.Namespace(), bucket) || !wire.IsID(upload) {
		return wire.Invalid("the call names no upload of this namespace")
	}
	return nil
}
