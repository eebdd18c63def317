package housekeeping

import (
	"context"
	"errors"
	"math"
	"slices"

	"github.com/blobbus/blobbus/objectstore/internal/chunk"
	"github.com/blobbus/blobbus/objectstore/internal/ledger"
	"github.com/blobbus/blobbus/objectstore/internal/repair"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
	"github.com/blobbus/blobbus/objectstore/internal/work"
)

// reconcile compares every subject of a bucket with the ledger: it removes what no
// record owns and has what is missing repaired. It reports whether nothing was
// found that a later walk could change.
func (h *Housekeeper) reconcile(ctx context.Context, bucket string) (clean bool, err error) {
	// Records from before the listing must be in it. Subjects in the listing
	// are judged by the records after it.
	if _, err := h.ledger.Sync(ctx); err != nil {
		return false, err
	}
	records := h.ledger.View.After("", wire.Key{}, math.MaxInt)
	counts, err := h.cat.Buckets.CountSubjects(ctx, bucket)
	if err != nil {
		return false, err
	}
	if _, err := h.ledger.Sync(ctx); err != nil {
		return false, err
	}
	if h.ledger.View.Unreadable() != nil {
		return true, nil // What a newer version wrote is not ours to judge.
	}

	var incomplete, metas []wire.Key
	var uploads []string
	for _, e := range records {
		for _, loc := range e.Copies() {
			switch {
			case loc.Bucket != bucket || e.Lost:
			case counts[chunk.Subject(bucket, loc.Upload)] < uint64(loc.Chunks(e.Size)):
				incomplete = append(incomplete, e.Key)
			case counts[chunk.MetaSubject(bucket, e.Key)] == 0:
				metas = append(metas, e.Key)
			}
		}
	}
	for subject, n := range counts {
		switch upload, key := chunk.ParseSubject(bucket, subject); {
		case upload != "" && h.ledger.View.Owner(upload).Record == nil:
			uploads = append(uploads, upload)
		case !key.IsZero() && (n > 1 || !storedIn(h.ledger.View.Peek(key).Record, bucket)):
			metas = append(metas, key)
		}
	}

	err = errors.Join(
		work.InParallel(ctx, metas, func(key wire.Key) error { return h.tidyMeta(ctx, bucket, key) }),
		work.InParallel(ctx, uploads, func(upload string) error { return h.removeIfStalled(ctx, bucket, upload) }),
		work.InParallel(ctx, incomplete, func(key wire.Key) error {
			_, err := h.repairer.Repair(ctx, key, repair.EveryByte, nil)
			return err
		}),
	)
	return err == nil && len(incomplete)+len(metas)+len(uploads) == 0, err
}

func storedIn(r *ledger.Record, bucket string) bool {
	return r != nil && slices.ContainsFunc(r.Uploads(), func(l wire.Location) bool { return l.Bucket == bucket })
}

// tidyMeta leaves a key with one meta message if it has a copy in the bucket,
// and with none otherwise. A record is written before its meta message, so the
// message is read first.
func (h *Housekeeper) tidyMeta(ctx context.Context, bucket string, key wire.Key) error {
	_, seq, err := h.cat.Buckets.ReadMeta(ctx, bucket, key)
	if err != nil {
		return err
	}
	r, err := h.ledger.Get(ctx, key)
	switch {
	case err != nil:
		return err
	case !storedIn(r, bucket):
		return h.cat.Buckets.RemoveMeta(ctx, bucket, key, seq)
	case r.Staged != nil:
		return nil // Whoever attaches the new copy tidies up.
	}
	h.repairer.RestoreMeta(ctx, key, bucket)
	if _, seq, err = h.cat.Buckets.ReadMeta(ctx, bucket, key); err != nil || seq == 0 {
		return err
	}
	return h.cat.Buckets.RemoveMeta(ctx, bucket, key, seq-1)
}

// removeIfStalled removes an upload that no record names, once it has had no
// new chunk for the upload timeout.
func (h *Housekeeper) removeIfStalled(ctx context.Context, bucket, upload string) error {
	last, exists, err := h.cat.Buckets.LastChunk(ctx, bucket, upload)
	if !exists || h.ledger.Now().Std().Sub(last) < h.cfg.UploadTimeout {
		return err
	}
	if removed, err := h.cat.RemoveOrphan(ctx, wire.Key{}, wire.Location{Bucket: bucket, Upload: upload}); !removed {
		return err
	}
	h.cat.Log.Info("removed an upload that no blob owns", "bucket", bucket, "upload", upload)
	if _, exists, _ := h.cat.Buckets.LastChunk(ctx, bucket, upload); exists && last.IsZero() {
		h.cat.Log.Warn("NATS cannot purge the damaged chunks of an upload; they stay until the stream's store is rebuilt", "bucket", bucket, "upload", upload)
	}
	return nil
}
