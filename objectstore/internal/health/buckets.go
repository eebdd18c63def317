// Package health finds out what is wrong with a namespace's buckets, and with
// the disk beneath them.
package health

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/blobbus/blobbus/objectstore/internal/chunk"
	"github.com/blobbus/blobbus/objectstore/internal/jsapi"
	"github.com/blobbus/blobbus/objectstore/internal/tier"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

const (
	// AnswerLimit is how long a status waits for JetStream.
	AnswerLimit = 1500 * time.Millisecond
	// silenceLimit is how long a replica may be silent and still count as
	// current. Its leader hears from it every second. NATS itself takes ten
	// seconds or more to doubt one.
	silenceLimit = 2500 * time.Millisecond
	// lagLimit is how many writes a current replica may be behind. Under load a
	// healthy one is always behind by those in flight.
	lagLimit = 256
)

// Buckets reports on a set of buckets. It remembers where each one was, so that
// it can say so when the bucket's node is down. It is safe to share.
type Buckets struct {
	api *jsapi.API

	mu    sync.Mutex
	known map[string]wire.BucketStatus
}

// NewBuckets returns the buckets of a plan, and asks once where they are.
func NewBuckets(ctx context.Context, api *jsapi.API, plan tier.Plan) *Buckets {
	b := &Buckets{api: api, known: map[string]wire.BucketStatus{}}
	for _, name := range plan.Names {
		b.known[name] = describe(name, &jetstream.StreamInfo{Config: plan.Configs[name]})
	}
	b.Status(ctx)
	return b
}

// Status asks about every bucket at once, and returns them by name.
func (b *Buckets) Status(ctx context.Context) []wire.BucketStatus {
	ctx, cancel := context.WithTimeout(ctx, AnswerLimit)
	defer cancel()
	b.mu.Lock()
	names := slices.Sorted(maps.Keys(b.known))
	b.mu.Unlock()
	statuses := make([]wire.BucketStatus, len(names))
	var asking sync.WaitGroup
	for i, name := range names {
		asking.Go(func() { statuses[i] = b.ask(ctx, name) })
	}
	asking.Wait()
	return statuses
}

func (b *Buckets) ask(ctx context.Context, name string) wire.BucketStatus {
	info, err := b.api.Info(ctx, chunk.StreamName(name))
	b.mu.Lock()
	defer b.mu.Unlock()
	if err == nil {
		b.known[name] = describe(name, info)
		return b.known[name]
	}
	status := b.known[name]
	status.Bytes, status.Messages, status.SizeUnknown, status.CurrentReplicas = 0, 0, true, 0
	switch {
	case errors.Is(err, jsapi.ErrNoStream):
		status.Error = "its stream is missing"
	case status.Replicas > 1:
		status.Node, status.Error = "", "it has no leader: check that most NATS nodes are up and have disk space"
	case status.Node != "":
		status.Error = fmt.Sprintf("it does not answer: check that NATS node %s is up and has disk space", status.Node)
	default:
		status.Error = "it does not answer: check that its NATS node is up and has disk space"
	}
	return status
}

func describe(name string, info *jetstream.StreamInfo) wire.BucketStatus {
	status := wire.BucketStatus{
		Name: name, Tier: wire.TierOf(name), Memory: wire.InMemory(name), Replicas: info.Config.Replicas, CurrentReplicas: 1,
		Bytes: int64(info.State.Bytes), MaxBytes: max(0, info.Config.MaxBytes), Messages: info.State.Msgs,
	}
	if info.Cluster == nil {
		return status
	}
	status.Node = info.Cluster.Leader
	var behind []string
	for _, peer := range info.Cluster.Replicas {
		// Active is zero for a replica that this leader has never heard from.
		if !peer.Offline && peer.Active > 0 && peer.Active < silenceLimit && (peer.Current || peer.Lag <= lagLimit) {
			status.CurrentReplicas++
		} else {
			behind = append(behind, peer.Name)
		}
	}
	if status.CurrentReplicas < status.Replicas {
		status.Error = fmt.Sprintf("only %d of its %d replicas are current", status.CurrentReplicas, status.Replicas)
		if len(behind) > 0 {
			status.Error += ": check NATS on " + strings.Join(behind, " and ")
		}
	}
	return status
}

// Warnings returns a sentence for each bucket that is not healthy.
func Warnings(statuses []wire.BucketStatus) (warnings []string) {
	for _, b := range statuses {
		if b.Error != "" {
			warnings = append(warnings, fmt.Sprintf("bucket %s: %s", b.Name, b.Error))
		}
	}
	return warnings
}
