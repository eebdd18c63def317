package objectstore

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

const (
	layoutLife     = time.Minute
	checkDiskLimit = 2 * time.Second
	// How long a bucket is passed over after a failure.
	avoidFull = 100 * time.Millisecond
	avoidDown = 10 * time.Second
)

// A placer chooses the bucket of each upload.
type placer struct {
	mu      sync.Mutex
	layout  wire.Layout
	learnt  time.Time
	avoided map[string]time.Time // until when
}

func (s *blobServers) layout(ctx context.Context) (wire.Layout, error) {
	p := &s.placer
	p.mu.Lock()
	layout, age := p.layout, time.Since(p.learnt)
	p.mu.Unlock()
	if age < layoutLife {
		layout.Uptime += age
		return layout, nil
	}
	layout, err := call[wire.Layout](ctx, s, wire.OpLayout, wire.None{})
	if err == nil {
		p.mu.Lock()
		p.layout, p.learnt = layout, time.Now()
		p.mu.Unlock()
	}
	return layout, err
}

func (p *placer) forgetLayout() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.learnt = time.Time{}
}

// avoid passes over a bucket or a BlobServer for a while.
func (p *placer) avoid(name string, d time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.avoided == nil {
		p.avoided = map[string]time.Time{}
	}
	now := time.Now()
	maps.DeleteFunc(p.avoided, func(_ string, until time.Time) bool { return until.Before(now) })
	p.avoided[name] = now.Add(d)
}

func (p *placer) avoids(name string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.avoided[name].After(time.Now())
}

// pick returns a random bucket of the first list that has one in good standing,
// or else of the last list that is not empty. It returns "" if all are.
func (p *placer) pick(lists ...[]string) (bucket string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	for _, names := range lists {
		if good := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return p.avoided[name].After(now) }); len(good) > 0 {
			return good[rand.IntN(len(good))]
		}
		if len(names) > 0 {
			bucket = names[rand.IntN(len(names))]
		}
	}
	return bucket
}

// checkDisk asks a BlobServer whether the disk is full. With several local
// buckets there is no need, because the upload moves to another.
func (p *put) checkDisk(ctx context.Context) error {
	if len(p.layout.Buckets[wire.ClassOf(p.kind)]) > 1 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, checkDiskLimit)
	defer cancel()
	_, err := call[bool](ctx, p.servers, wire.OpMakeRoom, wire.MakeRoom{})
	return err
}
