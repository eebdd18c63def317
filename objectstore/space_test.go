package objectstore_test

import (
	"log/slog"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/objectstore"
	"github.com/blobbus/blobbus/objectstore/server"
)

func TestFullTierEvictsTheUnheldThenRefusesThenRecovers(t *testing.T) {
	t.Parallel()
	const size = 300 << 10
	for name, cfg := range map[string]server.Config{
		"local tier": {LocalQuota: 1 << 20}, "HA tier": {HAQuota: 1 << 20}, "job job": {JobQuota: 1 << 20},
	} {
		in, ctx := start(t, cfg), t.Context()
		oldest, newer, held := put(t, in, random(1, size)), put(t, in, random(2, size)), put(t, in, random(3, size))
		require.NoError(t, in.Blobs.Release(ctx, oldest.Key, objectstore.JobHold))
		require.NoError(t, in.Blobs.Release(ctx, newer.Key, objectstore.JobHold))
		put(t, in, random(4, size))
		waitGone(t, in, oldest.Key)
		stat(t, in, newer.Key)
		put(t, in, random(5, size))

		_, err := in.Blobs.Put(ctx, "job", stream(random(6, size)))
		require.ErrorIs(t, err, objectstore.ErrFull)
		require.ErrorContains(t, err, name+" is full")
		require.NoError(t, in.Blobs.Delete(ctx, held.Key))
		put(t, in, random(6, size))
	}
}

func TestStreamThatOutgrowsItsBucketFailsAndLeavesNothing(t *testing.T) {
	t.Parallel()
	in := startQuiet(t, server.Config{LocalQuota: 1 << 20, DisableHA: true})
	_, err := in.Blobs.Put(t.Context(), "job", stream(random(1, 4<<20)))
	require.ErrorIs(t, err, objectstore.ErrFull)
	in.WaitEmpty()
}

// A full bucket refuses a chunk, and may take the next ones if it is eased
// meanwhile. The strays here stand for those.
func TestStreamTakesBackChunksThatFollowARefusedOne(t *testing.T) {
	t.Parallel()
	in, ctx := startQuiet(t, server.Config{LocalQuota: 1 << 20, DisableHA: true}), t.Context()
	unheld := put(t, in, random(1, 900<<10))
	require.NoError(t, in.Blobs.FinishJob(ctx, "job"))
	name, js, data := unheld.Copies[0].Bucket, jetStream(t, in.Conn), random(2, 600<<10)
	bucket := streamOf(t, in, "OBJ_"+name)
	info, err := in.Blobs.Put(ctx, "job", midway(data, func() error {
		last, err := bucket.GetLastMsgForSubject(ctx, "$O."+name+".C.*")
		for err == nil {
			_, err = js.Publish(ctx, last.Subject, make([]byte, smallChunk-1024))
		}
		require.ErrorContains(t, err, "maximum bytes")
		return nil
	}))
	require.NoError(t, err)
	requireStockReads(t, in, info, data)
	requireBlob(t, in.Blobs, info.Key, data[400<<10:], objectstore.WithRange(400<<10, -1))
}

func TestMessagesOverflowFromMemoryToDisk(t *testing.T) {
	t.Parallel()
	in := start(t, server.Config{MemoryQuota: 1 << 20})
	buckets := map[string]int{}
	for i := range 6 {
		data := random(i, 250<<10)
		info := put(t, in, data, objectstore.WithKind(objectstore.Message))
		buckets[info.Copies[0].Bucket]++
		requireBlob(t, in.Blobs, in.Blobs.Ref(info), data)
	}
	require.Equal(t, map[string]int{"blobbus_memory_0": 4, "blobbus_messages_0": 2}, buckets)
}

func TestDurableHoldTakesAMessageOutOfMemory(t *testing.T) {
	t.Parallel()
	for _, disableHA := range []bool{false, true} {
		in, data := start(t, server.Config{DisableHA: disableHA}), random(1, 100<<10)
		ref := in.Blobs.Ref(put(t, in, data, objectstore.WithKind(objectstore.Message)))
		_, err := in.Blobs.Hold(t.Context(), ref.Key, "forwarded", objectstore.Durable())
		require.NoError(t, err)
		in.StopNATS()
		in.StartNATS()
		requireBlob(t, in.Blobs, ref, data)
	}
}

func TestLoweredQuotaDropsNothing(t *testing.T) {
	t.Parallel()
	in, data := start(t, server.Config{LocalQuota: 8 << 20}), random(1, 2<<20)
	info := put(t, in, data)
	restart(t, in, server.Config{LocalQuota: 100 << 10, HAQuota: 100 << 10})
	requireStockReads(t, in, info, data)
	_, err := in.Blobs.PutBytes(t.Context(), "job", []byte("more"))
	require.ErrorIs(t, err, objectstore.ErrFull)
}

func TestWithTheHATierOffNothingWarns(t *testing.T) {
	t.Parallel()
	logs := &logBuffer{}
	in := start(t, server.Config{DisableHA: true, Logger: slog.New(slog.NewTextHandler(logs, &slog.HandlerOptions{Level: slog.LevelWarn}))})
	info := put(t, in, random(1, 100<<10))
	require.Len(t, info.Copies, 1)
	require.False(t, info.AwaitingCopy)
	require.NoError(t, in.Server.Sweep(t.Context()))
	in.StopServer()
	require.Empty(t, logs.String())

	// Turning it on copies what is there.
	restart(t, in, server.Config{})
	eventually(t, func(c *assert.CollectT) { require.Len(c, stat(c, in, info.Key).Copies, 2) })
}
