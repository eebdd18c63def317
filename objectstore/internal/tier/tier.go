// Package tier writes, reads, counts and removes copies of blobs in the buckets
// of the local and HA tiers. It knows nothing of records or holds.
//
// Every tier is a set of JetStream object stores, on disk or in memory, so one type
// serves them all.
package tier

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore/internal/chunk"
	"github.com/blobbus/blobbus/objectstore/internal/jsapi"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// downFor is how long a local bucket that did not answer is avoided.
const downFor = 5 * time.Second

// A Plan describes the buckets that a namespace has.
type Plan struct {
	Replicas int // of the HA tier and the ledger
	Layout   wire.Layout
	Names    []string                          // all that exist, with those that no longer take uploads
	Configs  map[string]jetstream.StreamConfig // of those that do
}

// Buckets is a BlobServer's access to the buckets. It is safe to share.
type Buckets struct {
	Plan
	api   *jsapi.API
	mover *chunk.Mover

	mu   sync.Mutex
	down map[string]time.Time // when each last failed to answer
}

// New returns access to buckets that exist.
func New(api *jsapi.API, plan Plan) *Buckets {
	return &Buckets{Plan: plan, api: api, mover: chunk.NewMover(api, chunk.DefaultBudget), down: map[string]time.Time{}}
}

// note takes the outcome of a request to a bucket, and remembers whether the
// bucket answered. A local bucket has no replica to take over, so its silence
// becomes wire.ErrBucketDown.
func (b *Buckets) note(bucket string, err error) error {
	if wire.TierOf(bucket) == wire.HATier {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if err == nil {
		delete(b.down, bucket)
	} else if errors.Is(err, wire.ErrUnavailable) {
		if slices.Contains(b.Names, bucket) {
			b.down[bucket] = time.Now()
		}
		return bus.Errorf(wire.ErrBucketDown, "bucket %s: %w", bucket, err)
	}
	return err
}

// IsDown reports whether a local bucket failed to answer a moment ago.
func (b *Buckets) IsDown(bucket string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return time.Since(b.down[bucket]) < downFor
}

// Pick returns a bucket on disk for a new copy.
func (b *Buckets) Pick(tier wire.Tier, kind wire.Kind) string {
	if tier == wire.HATier {
		return wire.HABucket(b.api.Bus.Namespace(), wire.ClassOf(kind))
	}
	names := b.Layout.Buckets[wire.ClassOf(kind)]
	if up := slices.DeleteFunc(slices.Clone(names), b.IsDown); len(up) > 0 {
		names = up
	}
	return names[rand.IntN(len(names))]
}

// Usage describes a bucket's stream. It first makes the bucket again if it has
// gone, as a memory bucket does when its server restarts.
func (b *Buckets) Usage(ctx context.Context, bucket string) (*jetstream.StreamInfo, error) {
	info, err := b.api.Info(ctx, chunk.StreamName(bucket))
	if errors.Is(err, jsapi.ErrNoStream) {
		info, err = &jetstream.StreamInfo{}, nil
		if cfg, wanted := b.Configs[bucket]; wanted {
			err = b.api.Create(ctx, cfg)
		}
	}
	return info, b.note(bucket, err)
}

// CountSubjects returns the number of messages on each subject of a bucket.
func (b *Buckets) CountSubjects(ctx context.Context, bucket string) (map[string]uint64, error) {
	counts, err := b.mover.CountSubjects(ctx, bucket)
	return counts, b.note(bucket, err)
}
