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

func (c *Cache) onEvent(event objectstore.Event) {
	switch event.Type {
	case objectstore.Deleted:
		c.index.invalidate(event.Key)
	case objectstore.JobFinished:
		c.index.mu.Lock()
		var removing []*entry
		for key, e := range c.index.entries {
			if key.Job() == event.Job && !e.named {
				removing = c.index.markStale(removing, e)
			}
		}
		c.index.mu.Unlock()
		c.index.remove(removing)
	case objectstore.Missed:
		c.index.holds.refreshAll()
		select {
		case c.missed <- struct{}{}:
		default:
		}
	}
}

// invalidate drops a copy now, or at its last Close.
func (x *index) invalidate(key objectstore.Key) {
	x.mu.Lock()
	var removing []*entry
	if e := x.entries[key]; e != nil {
		removing = x.markStale(removing, e)
	}
	x.mu.Unlock()
	x.remove(removing)
}

// markStale needs x.mu.
func (x *index) markStale(removing []*entry, e *entry) []*entry {
	e.invalidations++
	if !x.removable(e) {
		return removing
	}
	return x.startRemoval(removing, e, &x.counters.Invalidations)
}

// reconcileUntilClosed calls Sync at the start, after missed events and once a minute.
func (c *Cache) reconcileUntilClosed() {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for retry := newBackoff(); ; {
		select {
		case <-c.ctx.Done():
			return
		case <-c.missed:
			retry.Reset()
		case <-timer.C:
		}
		if err := c.Sync(c.ctx); err != nil {
			c.cfg.Logger.Debug("the cache could not reconcile and keeps trying", "error", err)
			timer.Reset(retry.Next())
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
	c.index.mu.Lock()
	closed := c.index.closed
	for key, e := range c.index.entries {
		if !e.record.Key.IsZero() && e.removed == nil {
			if jobs[key.Job()] == nil {
				jobs[key.Job()] = map[*entry]record{}
			}
			jobs[key.Job()][e] = e.record
		}
	}
	c.index.mu.Unlock()
	if closed {
		return ErrClosed
	}
	for job, copies := range jobs {
		jobHeld, err := c.lookUp(ctx, job, copies)
		if err != nil {
			return err
		}
		var removing []*entry
		c.index.mu.Lock()
		for e, rec := range copies {
			if held, exists := jobHeld[e.key]; !exists || (rec.JobHeld && !held && !e.named) {
				removing = c.index.markStale(removing, e)
			} else if held && e.removed == nil {
				e.record.JobHeld = true
			}
		}
		c.index.mu.Unlock()
		c.index.remove(removing)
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
