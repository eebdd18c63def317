package cachenode

import (
	"time"

	"github.com/blobbus/blobbus/bus"
)

// reserve makes room for a download within the size limit.
func (c *Cache) reserve(e *entry, rec record) error {
	c.mu.Lock()
	doomed, ok := c.evict(c.bytes - e.reserved + rec.Size - c.cfg.MaxBytes)
	if ok {
		c.setReserved(e, rec.Size)
		e.record = rec
	}
	c.mu.Unlock()
	c.remove(doomed)
	switch {
	case ok:
		return nil
	case rec.Size > c.cfg.MaxBytes:
		return bus.Errorf(errFull, "its %d bytes exceed the cache's limit of %d: raise the limit", rec.Size, c.cfg.MaxBytes)
	default:
		return bus.Errorf(errFull, "its %d bytes do not fit beside the open files within the cache's limit of %d: close some or raise the limit", rec.Size, c.cfg.MaxBytes)
	}
}

// evictForDisk gives bytes back to a disk that filled before the limit was reached.
func (c *Cache) evictForDisk(bytes int64) bool {
	const slack = 16 << 10 // for the record and the folders
	c.mu.Lock()
	doomed, ok := c.evict(bytes + slack)
	if !ok {
		doomed, ok = c.evict(max(bytes, 1))
	}
	c.mu.Unlock()
	c.remove(doomed)
	return ok
}

// evict dooms the least recently used idle entries that add up to bytes, or none
// if all together fall short. It needs c.mu.
func (c *Cache) evict(bytes int64) (doomed []*entry, ok bool) {
	var victims []*entry
	for place := c.byUse.Front(); place != nil && bytes > 0; place = place.Next() {
		if e := place.Value.(*entry); e.idle() && e.reserved > 0 {
			victims = append(victims, e)
			bytes -= e.reserved
		}
	}
	if bytes > 0 {
		return nil, false
	}
	for _, e := range victims {
		doomed = c.doom(doomed, e, &c.counters.Evictions)
	}
	return doomed, true
}

// keepClean sweeps until Close.
func (c *Cache) keepClean() {
	ticker := time.NewTicker(min(max(c.cfg.Retention/4, 10*time.Millisecond), 5*time.Second))
	defer ticker.Stop()
	for {
		select {
		case <-c.ctx.Done():
			return
		case <-ticker.C:
			c.sweep(time.Now())
		}
	}
}

// sweep deletes the files whose retention has passed, and notes on disk when the
// others were last used.
func (c *Cache) sweep(now time.Time) {
	var doomed []*entry
	used := map[*entry]time.Time{}
	c.mu.Lock()
	for _, e := range c.entries {
		job := c.jobs[e.key.Job()]
		lastNeeded := e.lastUsed
		if e.refs > 0 || job.retained > 0 {
			lastNeeded = now
		} else if job.released.After(lastNeeded) {
			lastNeeded = job.released
		}
		switch {
		case e.removed != nil:
		case now.Sub(lastNeeded) >= c.cfg.Retention:
			doomed = c.doom(doomed, e, &c.counters.Evictions)
		case e.lastUsed.After(e.savedUse) || lastNeeded.Sub(e.savedUse) > c.cfg.Retention/4:
			used[e], e.savedUse = lastNeeded, lastNeeded
		}
	}
	for name, job := range c.jobs {
		if job.files == 0 && job.retained == 0 && now.Sub(job.released) >= c.cfg.Retention {
			delete(c.jobs, name)
		}
	}
	c.mu.Unlock()
	c.remove(doomed)
	for e, when := range used {
		c.disk.touch(e.key, when)
	}
}
