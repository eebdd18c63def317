package health

import (
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/objectstore/internal/chunk"
	"github.com/blobbus/blobbus/objectstore/internal/storetest"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

func TestReplicaCountsOnlyWhileItIsHeardAndKeepsUp(t *testing.T) {
	for name, c := range map[string]struct {
		peer    jetstream.PeerInfo
		current int
	}{
		"current":          {jetstream.PeerInfo{Current: true, Active: time.Second}, 2},
		"busy":             {jetstream.PeerInfo{Lag: 10, Active: time.Millisecond}, 2},
		"just killed":      {jetstream.PeerInfo{Current: true, Active: 3 * time.Second}, 1},
		"never heard from": {jetstream.PeerInfo{}, 1},
		"offline":          {jetstream.PeerInfo{Offline: true, Active: time.Second}, 1},
		"catching up":      {jetstream.PeerInfo{Lag: 10_000, Active: time.Millisecond}, 1},
	} {
		c.peer.Name = "node-1"
		status := describe(wire.HABucket("blobbus", wire.Artifacts), &jetstream.StreamInfo{
			Config:  jetstream.StreamConfig{Replicas: 2},
			Cluster: &jetstream.ClusterInfo{Leader: "node-0", Replicas: []*jetstream.PeerInfo{&c.peer}},
		})
		require.Equal(t, c.current, status.CurrentReplicas, name)
		if c.current == 2 {
			require.Empty(t, status.Error, name)
		} else {
			require.Contains(t, status.Error, "check NATS on node-1", name)
		}
	}
}

func TestMissingBucketKeepsItsLimitAndHasNoSize(t *testing.T) {
	t.Parallel()
	store, ctx := storetest.Start(t), t.Context()
	buckets := NewBuckets(ctx, store.API, store.Buckets.Plan)
	require.Empty(t, Warnings(buckets.Status(ctx)))

	name := wire.LocalBucket("blobbus", wire.Memory, 0)
	require.NoError(t, store.API.Do(ctx, "STREAM.DELETE."+chunk.StreamName(name), nil, nil))
	statuses := buckets.Status(ctx)
	require.Equal(t, []string{"bucket " + name + ": its stream is missing"}, Warnings(statuses))
	for _, status := range statuses {
		require.Equal(t, status.Name == name, status.SizeUnknown)
		require.Equal(t, status.Memory, status.MaxBytes > 0)
	}
}

func TestProbingTheDiskRemovesNothing(t *testing.T) {
	t.Parallel()
	store := storetest.Start(t)
	record := store.Record(store.Upload(wire.Artifact, storetest.Bytes(1, 10_000)))
	before := store.Stored()
	require.NoError(t, NewDisk(store.API, store.Buckets.Plan, nil).Check(t.Context()))
	require.Equal(t, before, store.Stored())
	_, err := store.Get(t.Context(), record.Key)
	require.NoError(t, err)
}
