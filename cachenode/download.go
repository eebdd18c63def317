package cachenode

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore"
)

const (
	// A download that breaks is tried again until it has gained no byte for patience.
	patience   = 30 * time.Second
	firstRetry = 100 * time.Millisecond
	lastRetry  = 2 * time.Second
)

// download reserves room, completes the entry's partial file and renames it into
// place. It keeps the partial file only when another try could finish it.
func (c *Cache) download(ctx context.Context, e *entry, rec record) error {
	if err := c.transfers.take(ctx); err != nil {
		return err
	}
	defer c.transfers.give()
	if err := c.reserve(e, rec); err != nil {
		return err
	}
	err := c.fetch(ctx, e, rec)
	if isDiskFull(err) && c.evictForDisk(rec.Size-c.disk.downloaded(e.key)) {
		err = c.fetch(ctx, e, rec)
	}
	if err == nil || (isPassing(err) && c.disk.downloaded(e.key) > 0) {
		return err
	}
	c.mu.Lock()
	c.setReserved(e, 0)
	c.mu.Unlock()
	if isDiskFull(err) {
		err = bus.Errorf(errFull, "the disk of %s has no room for %d more bytes: free some space or lower the cache's size limit", c.disk.dir, rec.Size)
	}
	return errors.Join(err, c.disk.remove(rec, false))
}

// isPassing reports whether an error is the network's or the caller's doing,
// and neither the disk's nor a verdict on the blob.
func isPassing(err error) bool {
	var pathErr *fs.PathError
	var linkErr *os.LinkError
	if errors.As(err, &pathErr) || errors.As(err, &linkErr) || isDiskFull(err) {
		return false
	}
	for _, verdict := range []error{
		objectstore.ErrNotFound, objectstore.ErrLost, objectstore.ErrCorrupt, objectstore.ErrInvalid,
		bus.ErrDenied, bus.ErrVersion,
	} {
		if errors.Is(err, verdict) {
			return false
		}
	}
	return true
}

func (c *Cache) fetch(ctx context.Context, e *entry, rec record) error {
	// The record comes first, so that whatever a crash leaves is known to be ours.
	if err := c.disk.save(rec); err != nil {
		return err
	}
	whole, err := c.transferPatiently(ctx, rec)
	if err == nil && !whole {
		// The store checks the digest of a read from the first byte to the last only.
		if _, err = matchFile(ctx, c.disk.partial(e.key), rec); errors.Is(err, errMismatch) {
			c.countBadCopy(e.key, err)
			if err = os.Remove(c.disk.partial(e.key)); err == nil {
				return c.fetch(ctx, e, rec)
			}
		}
	}
	// A deletion that races the download wins, whether or not its event arrives.
	if ctx.Err() == nil {
		if gone := c.checkNotGone(ctx, e); gone != nil {
			return gone
		}
	}
	if err != nil {
		return err
	}
	now, err := c.disk.admit(e.key)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	e.stamp, e.complete = now, true
	return nil
}

// transferPatiently repeats transfer through passing failures.
func (c *Cache) transferPatiently(ctx context.Context, rec record) (whole bool, err error) {
	best, gained, pause := int64(0), time.Now(), firstRetry
	for {
		whole, err = c.transfer(ctx, rec)
		if err == nil || !isPassing(err) || c.blobs.Bus().Conn().IsClosed() {
			return whole, err
		}
		if have := c.disk.downloaded(rec.Key); have > best {
			best, gained, pause = have, time.Now(), firstRetry
		}
		if time.Since(gained) > patience {
			return false, err
		}
		select {
		case <-ctx.Done():
			return false, ctx.Err()
		case <-time.After(pause):
			pause = min(2*pause, lastRetry)
		}
	}
}

// transfer appends what the partial file lacks. whole reports that it started
// from nothing, so that the store has checked the SHA-256.
func (c *Cache) transfer(ctx context.Context, rec record) (whole bool, err error) {
	f, err := c.disk.openPartial(rec.Key)
	if err != nil {
		return false, err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	have, err := f.Seek(0, io.SeekEnd)
	if err != nil || (have > 0 && have >= rec.Size) {
		return false, err
	}
	var opts []objectstore.ReadOption
	if have > 0 {
		opts = append(opts, objectstore.WithRange(have, -1))
	}
	blob, err := c.blobs.Open(ctx, rec.Key, opts...)
	if err != nil {
		return false, err
	}
	defer blob.Close()
	var w io.Writer = f
	if c.cfg.tap != nil {
		w = c.cfg.tap(f)
	}
	n, err := blob.WriteTo(w)
	c.mu.Lock()
	c.counters.BytesFetched += n
	if errors.Is(err, objectstore.ErrCorrupt) {
		c.counters.ChecksumFailures++
	}
	c.mu.Unlock()
	return have == 0, err
}
