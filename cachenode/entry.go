package cachenode

import (
	"cmp"
	"container/list"
	"context"
	"sync"
	"time"

	"github.com/blobbus/blobbus/objectstore"
)

// entry is the cache's state for one blob. Cache.mu guards what can change.
type entry struct {
	key   objectstore.Key
	path  string
	place *list.Element // in Cache.byUse

	record   record // as on disk; zero until there is something to record
	reserved int64  // its share of Cache.bytes
	complete bool   // a file is at path, as far as the cache knows
	stamp    stamp  // of that file when this run last verified it; zero if never

	refs     int // open Files, waiting callers and a flight
	lastUsed time.Time
	savedUse time.Time     // lastUsed as on disk
	flight   *flight       // makes the file ready
	removed  chan struct{} // set when deletion starts, and closed when it ends

	// An entry is stale from an invalidation until a BlobServer confirms the blob
	// in a call made after it. Counting tells which of the two came first.
	invalidations, confirmed int
}

func (e *entry) stale() bool { return e.invalidations != e.confirmed }

// idle reports whether the entry may be deleted now.
func (e *entry) idle() bool { return e.refs == 0 && e.removed == nil }

// jobRefs counts the references to a job.
type jobRefs struct {
	files    int // the sum of its entries' refs
	retained int
	released time.Time // when retained last fell to zero
}

// addEntry needs c.mu.
func (c *Cache) addEntry(key objectstore.Key) *entry {
	e := &entry{key: key, path: c.disk.path(key), lastUsed: time.Now()}
	e.place = c.byUse.PushBack(e)
	c.entries[key] = e
	return e
}

// acquire takes a reference to the key's entry, which it makes if need be.
func (c *Cache) acquire(ctx context.Context, key objectstore.Key) (*entry, error) {
	for {
		c.mu.Lock()
		if c.closed {
			c.mu.Unlock()
			return nil, ErrClosed
		}
		e := c.entries[key]
		if e == nil {
			e = c.addEntry(key)
		}
		removed := e.removed
		if removed == nil {
			c.reference(e)
			c.mu.Unlock()
			return e, nil
		}
		c.mu.Unlock()
		// The old files must be gone before new ones take their names.
		select {
		case <-removed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// reference needs c.mu.
func (c *Cache) reference(e *entry) {
	if e.refs++; e.refs == 1 {
		c.holds.use(e.key)
	}
	c.count(e, 1)
}

// count needs c.mu.
func (c *Cache) count(e *entry, change int) {
	job := c.jobs[e.key.Job()]
	job.files += change
	c.jobs[e.key.Job()] = job
	e.lastUsed = time.Now()
	c.byUse.MoveToBack(e.place)
}

// release drops a reference. The last one deletes an entry that is stale or empty.
func (c *Cache) release(e *entry) {
	c.mu.Lock()
	c.count(e, -1)
	var doomed []*entry
	if e.refs--; e.refs == 0 {
		c.holds.rest(e.key)
		if e.stale() || (!e.complete && e.reserved == 0) {
			doomed = c.doom(doomed, e, &c.counters.Invalidations)
		}
	}
	c.mu.Unlock()
	c.remove(doomed)
}

// doom starts the deletion of an idle entry, which the caller completes by
// passing the result to remove. It needs c.mu.
func (c *Cache) doom(doomed []*entry, e *entry, counter *int64) []*entry {
	if c.closed { // the folder may have its next owner by now
		return doomed
	}
	if e.complete {
		*counter++
	}
	e.removed = make(chan struct{})
	c.setReserved(e, 0)
	c.byUse.Remove(e.place)
	c.work.Add(1)
	return append(doomed, e)
}

// remove runs without c.mu: deleting a large file is slow, and hits must not wait.
func (c *Cache) remove(doomed []*entry) {
	for _, e := range doomed {
		if !e.record.Key.IsZero() {
			if err := c.disk.remove(e.record, e.complete); err != nil {
				c.cfg.Logger.Warn("a cached file could not be deleted; the next start tries again", "key", e.key, "error", err)
			}
		}
		c.mu.Lock()
		delete(c.entries, e.key)
		c.mu.Unlock()
		close(e.removed)
		c.work.Done()
	}
}

// setReserved needs c.mu.
func (c *Cache) setReserved(e *entry, bytes int64) {
	c.bytes += bytes - e.reserved
	e.reserved = bytes
}

// Retain takes a reference to a job, so that its files outlast the pauses
// between its tasks: their retention starts only after release. The size limit
// and invalidation still apply. Calling release again does nothing.
func (c *Cache) Retain(job string) (release func()) {
	job = cmp.Or(job, objectstore.DefaultJob)
	change := func(by int) {
		c.mu.Lock()
		defer c.mu.Unlock()
		refs := c.jobs[job]
		refs.retained += by
		refs.released = time.Now()
		c.jobs[job] = refs
	}
	change(1)
	return sync.OnceFunc(func() { change(-1) })
}
