//go:build slow

package e2e_test

import (
	"bytes"
	"context"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/objectstore"
)

// This follows "Grow from one node to three" in docs/operations.md.
func TestSlowGrowingFromOneNodeToThreeLosesNothing(t *testing.T) {
	t.Parallel()
	ctx, data := t.Context(), random(1, 12<<20)
	single := newServeNode(t, t.TempDir())
	single.start()
	single.await("/readyz", http.StatusOK)
	blobs := client(t, dialURL(t, single.nats))
	artifact, err := blobs.PutBytes(ctx, "job", data, objectstore.WithLabel("model"))
	require.NoError(t, err)
	artifact, err = blobs.Hold(ctx, artifact.Key, "mine")
	require.NoError(t, err)
	js := offloadingJetStream(t, blobs)
	stream, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: "ORDERS"})
	require.NoError(t, err)
	consumer, err := stream.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: "billing"})
	require.NoError(t, err)
	for _, seed := range []byte{2, 3} {
		_, err = js.Publish(ctx, "ORDERS", random(seed, 2<<20))
		require.NoError(t, err)
	}
	requireNextMessage(t, consumer, random(2, 2<<20))

	nodes := newServeCluster(t)
	for _, n := range nodes {
		n.start("--nats-only")
	}
	migrate := []string{"migrate", single.data, "--server", nodes[0].nats}
	refusal, err := command(t, migrate...).CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(refusal), "another server is using the data folder")
	single.stop(os.Interrupt)
	for range 2 { // It may be repeated.
		require.Contains(t, output(t, command(t, migrate...)), "ORDERS")
	}
	for _, n := range nodes {
		n.stop(os.Interrupt)
	}
	for _, n := range nodes {
		n.start()
	}
	for _, n := range nodes {
		n.await("/readyz", http.StatusOK)
	}
	refusal, err = command(t, migrate...).CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(refusal), "has a different stream")

	blobs = client(t, dialURL(t, nodes[1].nats))
	eventually(t, func(c *assert.CollectT) {
		for _, b := range requireHealthy(c, blobs).Buckets {
			if b.Tier == objectstore.HATier {
				require.Equal(c, 3, b.Replicas)
			} else {
				require.Equal(c, "node-"+b.Name[len(b.Name)-1:], b.Node)
			}
		}
	})
	report, err := blobs.Scrub(ctx, nil)
	require.NoError(t, err)
	require.Equal(t, 3, report.Blobs)
	require.Empty(t, append(report.Repaired, report.Lost...))

	// Any node may go now, even the one with the local copies.
	nodes[0].stop(os.Kill)
	after, err := blobs.Stat(ctx, artifact.Key)
	require.NoError(t, err)
	require.Equal(t, artifact.Label, after.Label)
	require.Equal(t, artifact.Holds, after.Holds)
	got, err := blobs.Get(ctx, artifact.Key)
	require.NoError(t, err)
	require.True(t, bytes.Equal(data, got))
	js = offloadingJetStream(t, blobs)
	eventually(t, func(c *assert.CollectT) {
		consumer, err = js.Consumer(ctx, "ORDERS", "billing")
		require.NoError(c, err)
	})
	requireNextMessage(t, consumer, random(3, 2<<20))
}

func TestSlowStatusTellsWhatIsDownAndPutsWaitForTheCluster(t *testing.T) {
	t.Parallel()
	ctx, nodes := t.Context(), newServeCluster(t, "--local-quota", "3GiB")
	for _, n := range nodes {
		n.start()
	}
	for _, n := range nodes {
		n.await("/readyz", http.StatusOK)
	}
	// This client stays on the first node, whatever becomes of the others.
	blobs := client(t, dialURL(t, nodes[0].nats))
	eventually(t, func(c *assert.CollectT) { requireHealthy(c, blobs) })

	t.Log("One node of three is dead.")
	nodes[2].stop(os.Kill)
	eventually(t, func(c *assert.CollectT) {
		status, err := blobs.Status(ctx)
		require.NoError(c, err)
		require.False(c, status.Stale)
		require.Len(c, status.Warnings, 5)
		for _, b := range status.Buckets {
			if b.Tier == objectstore.HATier {
				require.Equal(c, 2, b.CurrentReplicas)
				require.Contains(c, b.Error, "node-2")
			} else if strings.HasSuffix(b.Name, "_2") {
				require.True(c, b.SizeUnknown)
				require.Equal(c, "node-2", b.Node)
				require.Positive(c, b.MaxBytes)
			}
		}
	})
	require.Contains(t, nodes[0].await("/metrics", http.StatusOK), `blobbus_bucket_up{bucket="blobbus_artifacts_2",tier="local"} 0`)

	t.Log("Two are dead, so the ledger has no leader.")
	nodes[1].stop(os.Kill)
	eventually(t, func(c *assert.CollectT) {
		status, err := blobs.Status(ctx)
		require.NoError(c, err)
		require.True(c, status.Stale)
	})

	t.Log("The cluster forms again, and a new client's put waits for it.")
	nodes[0].stop(os.Kill)
	nodes[0].start()
	blobs = client(t, dialURL(t, nodes[0].nats))
	eventually(t, func(c *assert.CollectT) {
		brief, cancel := context.WithTimeout(ctx, 3*time.Second)
		defer cancel()
		_, err := blobs.PutBytes(brief, "job", random(1, 1000))
		require.ErrorIs(c, err, context.DeadlineExceeded)
		require.ErrorContains(c, err, "the BlobServer is starting")
	})
	stored := make(chan error, 1)
	go func() {
		_, err := blobs.PutBytes(ctx, "job", random(1, 1000))
		stored <- err
	}()
	nodes[1].start()
	nodes[2].start()
	require.NoError(t, <-stored)
}
