package work

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

func TestTasksAreBoundedJoinedByNameAndCancelledByClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tasks := NewTasks[int]()
		var running atomic.Int32
		endless := func(ctx context.Context) (int, error) {
			running.Add(1)
			<-ctx.Done()
			return 0, ctx.Err()
		}
		first := tasks.Launch("0", smallBlob+1, endless)
		for i := range maxTasks - 1 {
			require.NotNil(t, tasks.Launch(strconv.Itoa(i), smallBlob+1, endless))
		}
		require.Same(t, first, tasks.Launch("0", smallBlob+1, endless))
		got, err := tasks.Launch("small", 1, func(context.Context) (int, error) { return 7, nil }).Poll(t.Context())
		require.NoError(t, err, "a small task waits for no large one")
		require.Equal(t, 7, got)

		require.NotNil(t, tasks.Launch("last", smallBlob+1, endless))
		_, err = tasks.Launch("one too many", 1, endless).Poll(t.Context())
		require.ErrorIs(t, err, ErrPending)
		require.EqualValues(t, largeSlots, running.Load())

		tasks.Close()
		_, err = first.Poll(t.Context())
		require.ErrorIs(t, err, context.Canceled)
	})
}

func TestInParallelStopsEarlyOnlyWhenJetStreamIsAway(t *testing.T) {
	items := make([]int, 100*parallelism)
	for failure, doesAll := range map[error]bool{errors.New("one item is bad"): true, wire.ErrUnavailable: false} {
		var done atomic.Int32
		require.ErrorIs(t, InParallel(t.Context(), items, func(int) error { done.Add(1); return failure }), failure)
		require.Equal(t, doesAll, int(done.Load()) == len(items), failure)
	}
}

func TestFailureIsNewsOnceUntilItIsForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var failures Failures
		require.Equal(t, []bool{true, false, true, false}, []bool{failures.Note("a"), failures.Note("a"), failures.Recent("a"), failures.Recent("b")})
		time.Sleep(retryPause + 1)
		require.True(t, failures.Note("a"))
	})
}
