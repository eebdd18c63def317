package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/blobbus/blobbus/cachenode"
	"github.com/blobbus/blobbus/objectstore"
)

const (
	everyNode objectstore.Name = "model:latest"
	oneNode   objectstore.Name = "model:canary"
)

// A fleet is the publisher and the caches that follow its names.
type fleet struct {
	source    *source
	publisher *objectstore.Client
	caches    []*cachenode.Cache
	swaps     chan swap
	following sync.WaitGroup
}

type swap struct {
	cachenode.Following
	err error
}

func (b *bench) shipFolder(ctx context.Context, archive time.Duration) (err error) {
	f := &fleet{source: b.source, swaps: make(chan swap)}
	defer f.following.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if f.publisher, err = objectstore.New(b.conns[0]); err != nil {
		return err
	}
	for i, nc := range b.conns[1:] {
		blobs, err := objectstore.New(nc)
		if err != nil {
			return err
		}
		cache, err := cachenode.Open(blobs, cachenode.Config{Dir: filepath.Join(b.dir, fmt.Sprint("cache-", i)), MaxBytes: 1 << 40})
		if err != nil {
			return err
		}
		defer cache.Close()
		f.caches = append(f.caches, cache)
		f.follow(ctx, cache, everyNode)
	}
	f.follow(ctx, f.caches[0], oneNode)

	first, err := f.publish(ctx)
	if err != nil {
		return err
	}
	row(fmt.Sprintf("first delivery of %d files, %d MiB, to %d caches", b.files, b.mebibytes, b.nodes), archive, first)
	for _, work := range []struct {
		name    string
		peer    time.Duration
		measure func(context.Context) (time.Duration, error)
	}{
		{"the same with 1% of the files changed", archive, f.publish},
		{"from a move to the swap, on one node that has the version", 0, func(ctx context.Context) (time.Duration, error) { return f.move(ctx, true) }},
		{"from a move to the swap, on one node that lacks 1% of its files", 0, func(ctx context.Context) (time.Duration, error) { return f.move(ctx, false) }},
	} {
		times := make([]time.Duration, b.rounds)
		for i := range times {
			if err := f.source.change(); err != nil {
				return err
			}
			if times[i], err = work.measure(ctx); err != nil {
				return err
			}
		}
		row(work.name, work.peer, times...)
	}
	return nil
}

func (f *fleet) follow(ctx context.Context, cache *cachenode.Cache, name objectstore.Name) {
	f.following.Go(func() {
		for now, err := range cache.Follow(ctx, name) {
			if err != nil || now.Version > 0 {
				select {
				case f.swaps <- swap{now, err}:
				case <-ctx.Done():
				}
			}
		}
	})
}

// await returns the time from start until so many nodes have swapped, and then
// checks the last one's folder.
func (f *fleet) await(start time.Time, nodes int) (time.Duration, error) {
	var last swap
	for range nodes {
		if last = <-f.swaps; last.err != nil {
			return 0, last.err
		}
	}
	return time.Since(start), f.source.check(last.Path)
}

// publish times a put of the source, up to the swap on the last node.
func (f *fleet) publish(ctx context.Context) (time.Duration, error) {
	start := time.Now()
	if _, err := f.publisher.Folders().Put(ctx, "", os.DirFS(f.source.dir), objectstore.WithName(everyNode)); err != nil {
		return 0, err
	}
	return f.await(start, len(f.caches))
}

// move stores the source, and times only the call that moves a name and the swap.
func (f *fleet) move(ctx context.Context, prefetch bool) (time.Duration, error) {
	info, err := f.publisher.Folders().Put(ctx, "", os.DirFS(f.source.dir))
	if err != nil {
		return 0, err
	}
	if prefetch {
		file, err := f.caches[0].Get(ctx, info.Key)
		if err != nil {
			return 0, err
		}
		_ = file.Close() // It never fails.
	}
	start := time.Now()
	if _, err := f.publisher.Names().Set(ctx, oneNode, info.Key); err != nil {
		return 0, err
	}
	return f.await(start, 1)
}
