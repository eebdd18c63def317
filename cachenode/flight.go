package cachenode

import (
	"context"
	"fmt"
)

// maxDetached bounds the flights that prefetches and restarts leave running.
const maxDetached = 64

// flight is one attempt to make an entry's file ready, shared by all who want
// it. Its context is its own, so that no single caller can end it.
type flight struct {
	cancel context.CancelFunc
	done   chan struct{}

	// Guarded by Cache.mu, and constant once done is closed.
	callers    int
	detached   bool
	landed     bool
	abandoned  bool
	downloaded bool
	err        error
}

// join adds a caller to the entry's flight, which it starts if there is none.
func (c *Cache) join(e *entry, detach bool) (*flight, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, ErrClosed
	}
	f := e.flight
	if f == nil {
		ctx, cancel := context.WithCancel(c.ctx)
		f = &flight{cancel: cancel, done: make(chan struct{})}
		e.flight = f
		c.reference(e)
		c.work.Go(func() { c.fly(ctx, e, f) })
	}
	f.callers++
	if detach && !f.detached && c.detached < maxDetached {
		f.detached = true
		c.detached++
	}
	return f, nil
}

func (c *Cache) leave(f *flight) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if f.callers--; f.callers == 0 && !f.detached && !f.landed {
		f.abandoned = true
		f.cancel()
	}
}

func (c *Cache) fly(ctx context.Context, e *entry, f *flight) {
	defer f.cancel()
	downloaded, err := c.fill(ctx, e)
	c.mu.Lock()
	switch {
	case err != nil && c.closed:
		err = ErrClosed
	case err != nil:
		err = fmt.Errorf("cache %s: %w", e.key, err)
	}
	f.downloaded, f.err, f.landed = downloaded, err, true
	if f.detached {
		c.detached--
	}
	e.flight = nil
	c.mu.Unlock()
	// Let go first, so that a caller's Close can be the last and take effect at once.
	c.release(e)
	close(f.done)
}
