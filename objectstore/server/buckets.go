package server

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore/internal/jsapi"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// downFor is how long a local bucket that did not answer is avoided.
const downFor = 5 * time.Second

// buckets knows a namespace's buckets, and which of them answer.
type buckets struct {
	api      *jsapi.API
	replicas int
	layout   wire.Layout
	names    []string                          // all that exist, with those that no longer take uploads
	configs  map[string]jetstream.StreamConfig // of those that do

	mu   sync.Mutex
	down map[string]time.Time
}

// use runs a step on a bucket and notes whether it answered. A local bucket has
// no replica to take over, so its silence is wire.ErrBucketDown.
func (b *buckets) use(bucket string, step func() error) error {
	err := step()
	if wire.TierOf(bucket) == wire.HATier {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if err == nil {
		delete(b.down, bucket)
	} else if errors.Is(err, wire.ErrUnavailable) {
		if slices.Contains(b.names, bucket) {
			b.down[bucket] = time.Now()
		}
		return bus.Errorf(wire.ErrBucketDown, "bucket %s: %w", bucket, err)
	}
	return err
}

func (b *buckets) isDown(bucket string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return time.Since(b.down[bucket]) < downFor
}

// pick returns a bucket for a new copy.
func (b *buckets) pick(tier wire.Tier, class wire.Class) string {
	if tier == wire.HATier {
		return wire.HABucket(b.api.Bus.Namespace(), class)
	}
	names := b.layout.Buckets[class]
	if up := slices.DeleteFunc(slices.Clone(names), b.isDown); len(up) > 0 {
		names = up
	}
	return names[rand.IntN(len(names))]
}

// remake makes a bucket that has gone, as a memory bucket does when its server
// restarts.
func (b *buckets) remake(ctx context.Context, bucket string) (*jetstream.StreamInfo, error) {
	cfg, ok := b.configs[bucket]
	if !ok {
		return &jetstream.StreamInfo{}, nil // It was retired, and then deleted.
	}
	var info jetstream.StreamInfo
	return &info, b.api.Do(ctx, "STREAM.CREATE."+cfg.Name, cfg, &info)
}
