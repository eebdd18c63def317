package cachenode

import (
	"context"
	"errors"
	"time"

	"github.com/blobbus/blobbus/objectstore"
)

const (
	// Events are hints, so the ledger is also consulted now and then.
	reconcileInterval = time.Minute
	// A job with more cached files than this is listed instead of asked about one by one.
	listThreshold = 16
)

func (c *Cache) hear(event objectstore.Event) {
	switch event.Type {
	case objectstore.Deleted:
		c.invalidate(event.Key)
	case objectstore.JobFinished:
		c.mu.Lock()
		var doomed []*entry
		for key, e := range c.entries {
			if key.Job() == event.Job {
				doomed = c.markStale(doomed, e)
			}
		}
		c.mu.Unlock()
		c.remove(doomed)
	case objectstore.Missed:
		c.holds.doubt()
		select {
		case c.missed <- struct{}{}:
		default:
		}
	}
}

// invalidate drops a copy now, or at its last Close.
func (c *Cache) invalidate(key objectstore.Key) {
	c.mu.Lock()
	var doomed []*entry
	if e := c.entries[key]; e != nil {
		doomed = c.markStale(doomed, e)
	}
	c.mu.Unlock()
	c.remove(doomed)
}

// markStale needs c.mu.
func (c *Cache) markStale(doomed []*entry, e *entry) []*entry {
	e.invalidations++
	if !e.idle() {
		return doomed
	}
	return c.doom(doomed, e, &c.counters.Invalidations)
}

// keepTrue reconciles at the start, after missed events and now and then.
func (c *Cache) keepTrue() {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for retry := firstRetry; ; {
		select {
		case <-c.ctx.Done():
			return
		case <-c.missed:
			retry = firstRetry
		case <-timer.C:
		}
		if err := c.Sync(c.ctx); err != nil {
			c.cfg.Logger.Debug("the cache could not reconcile and keeps trying", "error", err)
			timer.Reset(retry)
			retry = min(2*retry, lastRetry)
		} else {
			timer.Reset(reconcileInterval)
		}
	}
}

// Sync compares the cache with the ledger and drops the copies of blobs that
// have been deleted or whose job has finished. The cache does so by itself when
// it starts, after a lost connection and once a minute.
func (c *Cache) Sync(ctx context.Context) error {
	// Each copy is judged by what was known of it before the ledger was read, so
	// that one fetched meanwhile is not taken for deleted.
	jobs := map[string]map[*entry]record{}
	c.mu.Lock()
	closed := c.closed
	for key, e := range c.entries {
		if !e.record.Key.IsZero() && e.removed == nil {
			if jobs[key.Job()] == nil {
				jobs[key.Job()] = map[*entry]record{}
			}
			jobs[key.Job()][e] = e.record
		}
	}
	c.mu.Unlock()
	if closed {
		return ErrClosed
	}
	for job, copies := range jobs {
		jobHeld, err := c.lookUp(ctx, job, copies)
		if err != nil {
			return err
		}
		var doomed []*entry
		c.mu.Lock()
		for e, rec := range copies {
			if held, exists := jobHeld[e.key]; !exists || (rec.JobHeld && !held) {
				doomed = c.markStale(doomed, e)
			} else if held && e.removed == nil {
				e.record.JobHeld = true
			}
		}
		c.mu.Unlock()
		c.remove(doomed)
	}
	return nil
}

// lookUp reports, for each of the blobs that exists, whether its job holds it.
func (c *Cache) lookUp(ctx context.Context, job string, copies map[*entry]record) (map[objectstore.Key]bool, error) {
	jobHeld := map[objectstore.Key]bool{}
	if len(copies) > listThreshold {
		wanted := map[objectstore.Key]bool{}
		for e := range copies {
			wanted[e.key] = true
		}
		for info, err := range c.blobs.List(ctx, objectstore.InJob(job), objectstore.OfKind(objectstore.Artifact)) {
			if err != nil {
				return nil, err
			}
			if wanted[info.Key] {
				jobHeld[info.Key] = jobHolds(info)
			}
		}
		return jobHeld, nil
	}
	for e := range copies {
		info, err := c.blobs.Stat(ctx, e.key)
		if err == nil {
			jobHeld[e.key] = jobHolds(info)
		} else if !errors.Is(err, objectstore.ErrNotFound) {
			return nil, err
		}
	}
	return jobHeld, nil
}
