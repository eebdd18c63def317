package cachenode

import (
	"context"
	"fmt"

	"golang.org/x/sync/semaphore"

	"github.com/blobbus/blobbus/objectstore"
)

// maxDetached bounds the flights that prefetches and restarts leave running.
const maxDetached = 64

// A loader makes entries' files ready, by verifying or downloading them.
type loader struct {
	ctx       context.Context // ends when the cache closes
	cfg       Config
	blobs     *objectstore.Client
	disk      *disk
	index     *index
	transfers *semaphore.Weighted // taken by each download or hash
	detached  int                 // flights that go on without a caller; index.mu guards it
}

// flight is one attempt to make an entry's file ready, shared by all who want
// it. Its context is its own, so that no single caller can end it.
type flight struct {
	cancel context.CancelFunc
	done   chan struct{}

	// Guarded by index.mu, and constant once done is closed.
	callers    int
	detached   bool
	finished   bool
	abandoned  bool
	downloaded bool
	err        error
}

// join adds a caller to the entry's flight, which it starts if there is none.
func (l *loader) join(e *entry, detach bool) (*flight, error) {
	l.index.mu.Lock()
	defer l.index.mu.Unlock()
	if l.index.closed {
		return nil, ErrClosed
	}
	f := e.flight
	if f == nil {
		ctx, cancel := context.WithCancel(l.ctx)
		f = &flight{cancel: cancel, done: make(chan struct{})}
		e.flight, e.ready = f, false
		l.index.reference(e)
		l.index.work.Go(func() { l.runFlight(ctx, e, f) })
	}
	f.callers++
	if detach && !f.detached && l.detached < maxDetached {
		f.detached = true
		l.detached++
	}
	return f, nil
}

func (l *loader) leave(f *flight) {
	l.index.mu.Lock()
	defer l.index.mu.Unlock()
	f.callers--
	if f.callers == 0 && !f.detached && !f.finished {
		f.abandoned = true
		f.cancel()
	}
}

func (l *loader) runFlight(ctx context.Context, e *entry, f *flight) {
	defer f.cancel()
	downloaded, err := l.fill(ctx, e)
	if err == nil {
		var fetchedFiles bool
		fetchedFiles, err = l.expand(ctx, e)
		downloaded = downloaded || fetchedFiles
	}
	l.index.mu.Lock()
	e.ready = err == nil
	switch {
	case err != nil && l.index.closed:
		err = ErrClosed
	case err != nil:
		err = fmt.Errorf("cache %s: %w", e.key, err)
	}
	f.downloaded, f.err, f.finished = downloaded, err, true
	if f.detached {
		l.detached--
	}
	e.flight = nil
	l.index.mu.Unlock()
	// Let go first, so that a caller's Close can be the last and take effect at once.
	l.index.release(e)
	close(f.done)
}
