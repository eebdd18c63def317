package cachenode

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/blobbus/blobbus/objectstore"
)

// confirmTimeout is how long a good copy waits for a BlobServer's word.
const confirmTimeout = 2 * time.Second

// fill is a flight's work: it checks the entry's file, and downloads it if that
// is missing or wrong.
func (c *Cache) fill(ctx context.Context, e *entry) (downloaded bool, err error) {
	c.mu.Lock()
	complete, firstUse, stale := e.complete, e.stamp == stamp{}, e.stale()
	begunForJob := !complete && e.record.JobHeld
	c.mu.Unlock()
	if complete {
		// An invalidated copy is used only on the BlobServer's word. One from an
		// earlier run may have missed its invalidation, so ask if anyone answers.
		if stale {
			_, err = c.confirm(ctx, e)
		} else if firstUse {
			err = c.checkNotGone(ctx, e)
		}
		if err != nil {
			return false, err
		}
		if good, err := c.verify(ctx, e); good || err != nil {
			return false, err
		}
	}
	info, err := c.confirm(ctx, e)
	if err != nil {
		return false, err
	}
	rec := record{Key: e.key, Size: info.Size, JobHeld: jobHolds(info)}
	if begunForJob && !rec.JobHeld {
		// The job finished during a pause in the download, which no Sync could
		// tell from the new record.
		c.invalidate(e.key)
	}
	if borrowed, err := c.borrow(ctx, e, rec); borrowed || err != nil {
		return false, err
	}
	return true, c.download(ctx, e, rec)
}

// confirm holds the blob, which also proves that it exists.
func (c *Cache) confirm(ctx context.Context, e *entry) (objectstore.Info, error) {
	c.mu.Lock()
	seen := e.invalidations
	c.mu.Unlock()
	info, err := c.holds.hold(ctx, e.key)
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case err == nil && e.stale():
		// The copy is wanted again, so from here on it is as if newly fetched.
		e.confirmed, e.record.JobHeld = seen, e.record.JobHeld && jobHolds(info)
	case errors.Is(err, objectstore.ErrNotFound):
		e.invalidations++
	}
	return info, err
}

// checkNotGone fails only when a BlobServer says that the blob is gone. Unlike
// confirm, it leaves an invalidation standing.
func (c *Cache) checkNotGone(ctx context.Context, e *entry) error {
	if !c.blobs.Bus().Conn().IsConnected() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	if _, err := c.holds.hold(ctx, e.key); errors.Is(err, objectstore.ErrNotFound) {
		c.invalidate(e.key)
		return err
	}
	return nil
}

func jobHolds(info objectstore.Info) bool {
	return slices.ContainsFunc(info.Holds, func(h objectstore.Hold) bool { return h.Name == objectstore.JobHold })
}

// verify checks the entry's file, and discards it unless it is good.
func (c *Cache) verify(ctx context.Context, e *entry) (good bool, err error) {
	c.mu.Lock()
	rec, verified := e.record, e.stamp
	c.mu.Unlock()
	if now, err := stampOf(e.path); err == nil && now == verified && !c.cfg.VerifyAlways {
		return true, nil
	}
	now, err := c.match(ctx, e.path, rec)
	if err != nil && !isBadCopy(err) {
		return false, err
	}
	c.mu.Lock()
	e.stamp, e.complete = now, err == nil
	if err != nil {
		c.setReserved(e, 0)
	}
	c.mu.Unlock()
	if err == nil {
		return true, nil
	}
	if !errors.Is(err, fs.ErrNotExist) {
		c.countBadCopy(e.key, err)
	}
	return false, c.disk.remove(rec, true)
}

func (c *Cache) countBadCopy(key objectstore.Key, cause error) {
	c.cfg.Logger.Warn("a cached file is damaged and will be fetched again", "key", key, "error", cause)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.counters.ChecksumFailures++
}

// borrow deals with a file that is at the entry's path although the cache did not
// put it there. If it is the artifact it is used, and either way it is left alone.
func (c *Cache) borrow(ctx context.Context, e *entry, rec record) (bool, error) {
	if !exists(e.path) {
		return false, nil
	}
	now, err := c.match(ctx, e.path, rec)
	if isBadCopy(err) {
		return false, inTheWay(e.path)
	}
	if err != nil {
		return false, err
	}
	rec.Borrowed = true
	if err := c.disk.save(rec); err != nil {
		return false, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	e.record, e.stamp, e.complete = rec, now, true
	c.setReserved(e, 0)
	return true, nil
}

// match is matchFile within the bound on transfers.
func (c *Cache) match(ctx context.Context, path string, rec record) (stamp, error) {
	if err := c.transfers.take(ctx); err != nil {
		return stamp{}, err
	}
	defer c.transfers.give()
	return matchFile(ctx, path, rec)
}
