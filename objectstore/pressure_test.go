package objectstore_test

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/objectstore"
	"github.com/blobbus/blobbus/objectstore/blobtest"
	"github.com/blobbus/blobbus/objectstore/server"
)

// together runs do for each of n at once.
func together(n int, do func(i int)) {
	var group sync.WaitGroup
	for i := range n {
		group.Go(func() { do(i) })
	}
	group.Wait()
}

func TestConcurrentPutsFillTheQuotaAndTheRestAreRefused(t *testing.T) {
	t.Parallel()
	for _, servers := range []int{1, 3} {
		cfg := server.Config{LocalQuota: 5_000_000, HAQuota: 5_000_000}
		in := start(t, cfg)
		for range servers - 1 {
			another, err := server.Start(t.Context(), in.Connect(), cfg)
			require.NoError(t, err)
			t.Cleanup(func() { another.Close() })
		}
		var stored atomic.Int64
		together(20, func(i int) {
			if _, err := in.Blobs.PutBytes(t.Context(), "job", random(i, 900_000)); err == nil {
				stored.Add(1)
			} else {
				assert.ErrorIs(t, err, objectstore.ErrFull)
			}
		})
		require.GreaterOrEqual(t, stored.Load(), int64(4), "with %d BlobServers", servers)
	}
}

func TestPutThatCannotFitEvictsNothing(t *testing.T) {
	t.Parallel()
	for name, cfg := range map[string]server.Config{
		"local tier": {LocalQuota: 1 << 20}, "HA tier": {LocalQuota: 2 << 20, HAQuota: 1 << 20},
		"one local bucket": {LocalQuota: 4 << 20, LocalBuckets: 16},
	} {
		in, ctx := start(t, cfg), t.Context()
		retained := put(t, in, random(1, 200<<10))
		require.NoError(t, in.Blobs.FinishJob(ctx, "job"))
		put(t, in, random(2, 200<<10))
		for _, size := range []int{900 << 10, 3 << 20} { // Too large beside the held blob, and too large in any case.
			_, err := in.Blobs.Put(ctx, "job", file(t, random(3, size)))
			require.ErrorIs(t, err, objectstore.ErrFull, name)
			require.ErrorContains(t, err, map[bool]string{true: name, false: ""}[size < 1<<20])
		}
		stat(t, in, retained.Key)
	}
}

func TestPutThatWouldMissItsDeadlineFailsEarlyAndSendsNothing(t *testing.T) {
	t.Parallel()
	in := start(t, server.Config{LocalQuota: 1 << 20})
	stalled, resume, first := make(chan struct{}), make(chan struct{}), make(chan error)
	go func() {
		_, err := in.Blobs.Put(t.Context(), "job", seekable(midway(random(1, 700<<10), func() error {
			close(stalled)
			<-resume
			return errors.New("the source broke")
		})))
		first <- err
	}()
	<-stalled

	ctx, cancel := context.WithTimeout(t.Context(), 4*time.Second)
	defer cancel()
	_, err := in.Blobs.PutBytes(ctx, "job", random(2, 700<<10), objectstore.WithProgress(func(int64, int64) { t.Error("it sent a chunk") }))
	require.ErrorIs(t, err, objectstore.ErrOverloaded)
	require.ErrorIs(t, err, objectstore.ErrUnavailable)

	close(resume)
	put(t, in, random(2, 700<<10))
	require.Error(t, <-first)
}

func TestCrowdOnOneBlobIsRefusedAtMostOnceEach(t *testing.T) {
	t.Parallel()
	const clients = 150
	var refusals atomic.Int64
	in := blobtest.Start(t, blobtest.WithServer(server.Config{Observe: func(o server.Observation) {
		if o.Err != nil && (o.Op == "hold" || o.Op == "release") {
			refusals.Add(1)
		}
	}}))
	key := put(t, in, []byte("a model")).Key
	together(clients, func(i int) {
		blobs, err := objectstore.New(in.Conn)
		if err == nil {
			_, err = blobs.Hold(t.Context(), key, strconv.Itoa(i))
		}
		if err == nil && i%2 == 0 {
			err = blobs.Release(t.Context(), key, strconv.Itoa(i))
		}
		assert.NoError(t, err)
	})
	require.Equal(t, 1+clients/2, stat(t, in, key).RefCount)
	require.LessOrEqual(t, refusals.Load(), int64(clients))
}
