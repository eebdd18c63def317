package server

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/blobbus/blobbus/objectstore/internal/chunk"
	"github.com/blobbus/blobbus/objectstore/internal/jsapi"
	"github.com/blobbus/blobbus/objectstore/internal/ledger"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// A bucket that is fuller than this loses its oldest unheld blobs before a
// writer has to ask.
const highWater = 0.95

// watchBucket keeps a bucket and the ledger in step until ctx ends. A scan
// walks the whole bucket, so it runs first for the takeover and then only when
// the bucket's count of messages is not what the ledger implies.
func (s *Server) watchBucket(ctx context.Context, bucket string, reconciled func()) {
	defer reconciled()
	// A takeover does not wait long for a bucket whose node is down.
	defer time.AfterFunc(max(s.cfg.Grace, time.Second), reconciled).Stop()
	const unknown = math.MinInt64
	var (
		accepted int64 = unknown // the surplus that the last scan found no fault in
		suspect  bool            // the last look was off too, so it is no commit in passing
		scanned  time.Time
	)
	for ; ctx.Err() == nil; _ = jsapi.Sleep(ctx, s.cfg.SweepInterval) {
		surplus, err := s.surplus(ctx, bucket)
		if err == nil && surplus == 0 && !scanned.IsZero() {
			accepted = 0
		}
		// What explained a surplus may have gone and left the count as it was,
		// as when a record is erased while its bucket is down.
		if accepted != 0 && time.Since(scanned) > s.cfg.UploadTimeout {
			accepted = unknown
		}
		off := err == nil && surplus != accepted
		pause := s.cfg.UploadTimeout / 2
		if surplus < max(accepted, 0) {
			pause = min(pause, 5*time.Second) // Something is missing.
		}
		if off && (suspect || scanned.IsZero()) && time.Since(scanned) >= pause {
			var clean bool
			if clean, err = s.scan(ctx, bucket); err == nil {
				scanned = time.Now()
			}
			// Accept only a surplus that stood still, such as the remains of
			// a lost blob or objects that are not ours.
			if after, _ := s.surplus(ctx, bucket); clean && after == surplus {
				accepted = surplus
			} else {
				accepted = unknown
			}
		}
		suspect = off
		s.complain(ctx, "check bucket "+bucket, err)
		reconciled()
	}
}

// surplus returns how many more messages a bucket has than the ledger implies.
// On the way it makes a bucket that has gone again, and eases a full one.
func (s *Server) surplus(ctx context.Context, bucket string) (n int64, err error) {
	err = s.buckets.use(bucket, func() error {
		// Under steady puts or deletions the ledger moves meanwhile. Taking
		// its lower count keeps that from looking like a loss.
		before := s.ledger.Messages(bucket)
		info, err := s.api.Info(ctx, chunk.StreamName(bucket))
		if errors.Is(err, jsapi.ErrNoStream) {
			info, err = s.buckets.remake(ctx, bucket)
		}
		if err != nil {
			return err
		}
		n = int64(info.State.Msgs) - min(before, s.ledger.Messages(bucket))
		if over := int64(info.State.Bytes) - int64(highWater*float64(info.Config.MaxBytes)); info.Config.MaxBytes > 0 && over > 0 {
			s.evictFrom(ctx, bucket, over)
		}
		return nil
	})
	return n, err
}

// scan compares every subject of a bucket with the ledger: it removes what no
// record owns and has what is missing mended. It reports whether nothing was
// found that a later scan could change.
func (s *Server) scan(ctx context.Context, bucket string) (clean bool, err error) {
	// Records from before the listing must be in it. Subjects in the listing
	// are judged by the records after it.
	if _, err := s.ledger.Sync(ctx); err != nil {
		return false, err
	}
	records := s.ledger.After("", wire.Key{}, math.MaxInt)
	counts, err := s.mover.Census(ctx, bucket)
	if err != nil {
		return false, err
	}
	if _, err := s.ledger.Sync(ctx); err != nil {
		return false, err
	}
	if s.ledger.Unreadable() != nil {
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
		case upload != "" && s.ledger.Owner(upload).Record == nil:
			uploads = append(uploads, upload)
		case !key.IsZero() && (n > 1 || !storedIn(s.ledger.Peek(key).Record, bucket)):
			metas = append(metas, key)
		}
	}

	err = errors.Join(
		inParallel(ctx, metas, func(key wire.Key) error { return s.tidyMeta(ctx, bucket, key) }),
		inParallel(ctx, uploads, func(upload string) error { return s.removeIfStalled(ctx, bucket, upload) }),
		inParallel(ctx, incomplete, func(key wire.Key) error {
			_, err := s.mend(ctx, key, true, nil)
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
func (s *Server) tidyMeta(ctx context.Context, bucket string, key wire.Key) error {
	_, seq, err := s.mover.ReadMeta(ctx, bucket, key)
	if err != nil {
		return err
	}
	r, err := s.ledger.Get(ctx, key)
	switch {
	case err != nil:
		return err
	case !storedIn(r, bucket):
		return s.mover.PurgeMeta(ctx, bucket, key, seq)
	case r.Next != nil:
		return nil // Whoever attaches the new copy tidies up.
	}
	s.restoreMeta(ctx, key, bucket)
	if _, seq, err = s.mover.ReadMeta(ctx, bucket, key); err != nil || seq == 0 {
		return err
	}
	return s.mover.PurgeMeta(ctx, bucket, key, seq-1)
}

// removeIfStalled removes an upload that no record names, once it has had no
// new chunk for the upload timeout.
func (s *Server) removeIfStalled(ctx context.Context, bucket, upload string) error {
	stream, subject := chunk.StreamName(bucket), chunk.Subject(bucket, upload)
	last, err := s.api.Get(ctx, stream, jsapi.Query{LastOn: subject})
	if errors.Is(err, jsapi.ErrNoMessage) {
		// It has just gone, or its last chunk is damaged on disk.
		if counts, err := s.api.Subjects(ctx, stream, subject); err != nil || len(counts) == 0 {
			return err
		}
	} else if err != nil || s.ledger.Now().Std().Sub(last.Time) < s.cfg.UploadTimeout {
		return err
	}
	if removed, err := s.removeOrphan(ctx, bucket, upload); !removed {
		return err
	}
	s.log.Info("removed an upload that no blob owns", "bucket", bucket, "upload", upload)
	if counts, err := s.api.Subjects(ctx, stream, subject); err == nil && len(counts) > 0 && last.Seq == 0 {
		s.log.Warn("NATS cannot purge the damaged chunks of an upload; they stay until the stream's store is rebuilt", "bucket", bucket, "upload", upload)
	}
	return nil
}

func (s *Server) removeOrphan(ctx context.Context, bucket, upload string) (bool, error) {
	return s.ledger.RemoveOrphan(ctx, bucket, upload, func() error {
		return s.buckets.use(bucket, func() error {
			if err := s.mover.PurgeChunks(ctx, bucket, upload); !errors.Is(err, jsapi.ErrNoStream) {
				return err
			}
			return nil
		})
	})
}
