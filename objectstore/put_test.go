package objectstore_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/blobbus/blobbus/objectstore"
	"github.com/blobbus/blobbus/objectstore/blobtest"
	"github.com/blobbus/blobbus/objectstore/server"
)

func TestEverySourceKindAndSizeComesBack(t *testing.T) {
	t.Parallel()
	in := start(t, server.Config{})
	ctx, seed := t.Context(), 0
	for _, size := range []int{0, 1, 16 << 10, smallChunk - 1, smallChunk, smallChunk + 1, 3 * smallChunk, 300 << 10} {
		for _, kind := range []objectstore.Kind{objectstore.Artifact, objectstore.Message, objectstore.Log} {
			for name, source := range map[string]func([]byte) io.Reader{
				"stream": func(data []byte) io.Reader { return iotest.DataErrReader(iotest.HalfReader(stream(data))) },
				"file":   func(data []byte) io.Reader { return file(t, data) },
			} {
				seed++
				data := random(seed, size)
				info, err := in.Blobs.Put(ctx, "job", source(data), objectstore.WithKind(kind))
				require.NoError(t, err, "%s of %d bytes from a %s", kind, size, name)
				require.EqualValues(t, size, info.Size)
				require.Equal(t, fmt.Sprintf("%x", sha256.Sum256(data)), info.Digest)
				require.Equal(t, kind == objectstore.Artifact, len(info.Copies) == 2)
				requireBlob(t, in.Blobs, info.Key, data)
				ref, err := in.Blobs.ParseRef(in.Blobs.Ref(info).String())
				require.NoError(t, err)
				requireBlob(t, in.Blobs, ref, data)
				require.NoError(t, in.Blobs.Delete(ctx, info.Key, objectstore.Force()))
				_, err = in.Blobs.Get(ctx, ref)
				require.ErrorIs(t, err, objectstore.ErrNotFound)
			}
		}
	}
	in.WaitEmpty()
}

func TestStockClientReadsBothTiers(t *testing.T) {
	t.Parallel()
	in := start(t, server.Config{})
	for _, size := range []int{0, 5, 200 << 10} {
		data := random(1, size)
		info, err := in.Blobs.PutBytes(t.Context(), "a job/with.odd *> names é", data)
		require.NoError(t, err)
		require.Len(t, info.Copies, 2)
		requireStockReads(t, in, info, data)
		requireStockReads(t, in, put(t, in, data, objectstore.WithKind(objectstore.Message)), data)
	}
}

func TestKnownFileIsNotSentAgain(t *testing.T) {
	t.Parallel()
	for _, disableHA := range []bool{false, true} {
		in := start(t, server.Config{DisableHA: disableHA})
		data := random(1, 1<<20)
		first := put(t, in, data, objectstore.WithLabel("first"))
		sent := in.Conn.Stats().OutBytes
		second, err := in.Blobs.Put(t.Context(), "job", file(t, data), objectstore.WithHold("other"))
		require.NoError(t, err)
		require.Less(t, in.Conn.Stats().OutBytes-sent, uint64(4<<10))
		require.Equal(t, first.Copies, second.Copies)
		require.Equal(t, 2, second.RefCount)
		require.Equal(t, "first", second.Label)

		// The same size and the same start are only a reason to look.
		data[len(data)-1]++
		third, err := in.Blobs.Put(t.Context(), "job", file(t, data))
		require.NoError(t, err)
		requireBlob(t, in.Blobs, third.Key, data)
	}
}

func TestConcurrentPutsOfTheSameBytesAreStoredOnce(t *testing.T) {
	t.Parallel()
	in := start(t, server.Config{})
	data := random(1, 300<<10)
	var group errgroup.Group
	for i := range 8 {
		group.Go(func() error {
			_, err := in.Blobs.Put(t.Context(), "job", stream(data), objectstore.WithHold(fmt.Sprint("writer ", i)))
			return err
		})
	}
	require.NoError(t, group.Wait())
	info := put(t, in, data)
	require.Equal(t, 9, info.RefCount)
	requireStockReads(t, in, info, data) // Clean-up fails on any upload but these two.
}

func TestFailedPutLeavesNothing(t *testing.T) {
	t.Parallel()
	in := start(t, server.Config{MaxBlobSize: 2 << 20})
	data := random(1, 1<<20)

	_, err := in.Blobs.Put(t.Context(), "job", midway(data, func() error { return io.ErrUnexpectedEOF }))
	require.ErrorIs(t, err, io.ErrUnexpectedEOF)

	ctx, cancel := context.WithCancel(t.Context())
	_, err = in.Blobs.Put(ctx, "job", midway(data, func() error { cancel(); return nil }))
	require.ErrorIs(t, err, context.Canceled)

	f := file(t, data)
	_, err = in.Blobs.Put(t.Context(), "job", f, objectstore.WithProgress(func(int64, int64) {
		require.NoError(t, os.Chtimes(f.Name(), time.Time{}, time.Unix(1, 0)))
	}))
	require.ErrorIs(t, err, objectstore.ErrChanged)

	for _, source := range []io.Reader{stream(make([]byte, 3<<20)), bytes.NewReader(make([]byte, 3<<20))} {
		_, err = in.Blobs.Put(t.Context(), "job", source)
		require.ErrorIs(t, err, objectstore.ErrInvalid)
	}

	folder, err := os.Open(t.TempDir())
	require.NoError(t, err)
	defer folder.Close()
	_, err = in.Blobs.Put(t.Context(), "job", folder)
	require.ErrorContains(t, err, "is a folder")

	for _, job := range []string{"a\nb", "\xff", strings.Repeat("j", 201)} {
		_, err = in.Blobs.PutBytes(t.Context(), job, data)
		require.ErrorIs(t, err, objectstore.ErrInvalid)
	}
	in.WaitEmpty()
}

func TestStalledUploadIsSweptAndItsCommitFails(t *testing.T) {
	t.Parallel()
	in := start(t, server.Config{UploadTimeout: 100 * time.Millisecond})
	requireSweptUploadFails(t, in, objectstore.Artifact, "blobbus_artifacts_0")
	requireSweptUploadFails(t, in, objectstore.Message, "blobbus_messages_0")
}

func requireSweptUploadFails(t *testing.T, in *blobtest.Installation, kind objectstore.Kind, name string) {
	bucket := streamOf(t, in, "OBJ_"+name)
	_, err := in.Blobs.Put(t.Context(), "job", midway(random(1, 1<<20), func() error {
		eventually(t, func(c *assert.CollectT) {
			info, err := bucket.Info(t.Context())
			require.NoError(c, err)
			require.Greater(c, info.State.FirstSeq, uint64(1))
		})
		return nil
	}), objectstore.WithKind(kind))
	require.ErrorIs(t, err, objectstore.ErrExpired)
	in.WaitEmpty()
}

func TestStreamOutlastsLostAcknowledgements(t *testing.T) {
	t.Parallel()
	in := start(t, server.Config{})
	data := random(1, 2<<20)
	info, err := in.Blobs.Put(t.Context(), "job", midway(data, func() error {
		in.StopNATS() // The chunks sent from now on are refused, unanswered or buffered.
		in.StartNATS()
		return nil
	}))
	require.NoError(t, err)
	requireStockReads(t, in, info, data) // It would see a chunk that is there twice.
}

func TestTransfersGoOnWhileTheConnectionDrains(t *testing.T) {
	t.Parallel()
	in := start(t, server.Config{})
	nc := in.Connect()
	blobs, err := objectstore.New(nc)
	require.NoError(t, err)
	// A handler that has not returned keeps the connection in its drain.
	entered, finish := make(chan struct{}), make(chan struct{})
	defer close(finish)
	_, err = nc.Subscribe("busy", func(*nats.Msg) { close(entered); <-finish })
	require.NoError(t, err)
	require.NoError(t, nc.Publish("busy", nil))
	<-entered

	data := random(1, 1<<20)
	info, err := blobs.Put(t.Context(), "job", midway(data, nc.Drain))
	require.NoError(t, err)
	require.True(t, nc.IsDraining())
	requireBlob(t, blobs, info.Key, data)
}

func TestCompressionKeepsKeysAndRanges(t *testing.T) {
	t.Parallel()
	in := start(t, server.Config{})
	data := slices.Concat(bytes.Repeat([]byte("a line that repeats\n"), 10000), random(1, 200<<10))
	for _, kind := range []objectstore.Kind{objectstore.Artifact, objectstore.Log} {
		blobs, err := objectstore.New(in.Conn) // It has not measured the link yet.
		require.NoError(t, err)
		info, err := blobs.PutBytes(t.Context(), "job", data, objectstore.WithKind(kind), objectstore.WithCompression(true))
		require.NoError(t, err)
		require.Equal(t, fmt.Sprintf("%x", sha256.Sum256(data)), info.Digest)
		require.True(t, info.Copies[0].Compressed)
		require.Less(t, info.Copies[0].Stored, info.Size-smallChunk/2)
		requireBlob(t, blobs, blobs.Ref(info), data)
		requireBlob(t, blobs, info.Key, data[1000:300000], objectstore.WithRange(1000, 299000))
	}
	require.False(t, put(t, in, random(2, 200<<10), objectstore.WithCompression(true)).Copies[0].Compressed)
	require.False(t, put(t, in, data[:100000]).Copies[0].Compressed)
}

func TestWithNoServerACallSaysHowToStartOne(t *testing.T) {
	t.Parallel()
	in := start(t, server.Config{})
	in.StopServer()
	_, err := in.Blobs.PutBytes(t.Context(), "job", []byte("x"))
	require.ErrorIs(t, err, objectstore.ErrNoServer)
	require.ErrorContains(t, err, `"blobbus serve"`)
	in.StartServer()
	in.WaitEmpty()
}

func TestProgressCountsUpToTheSize(t *testing.T) {
	t.Parallel()
	in := start(t, server.Config{})
	data := random(1, 3*smallChunk)
	var seen [][2]int64
	progress := objectstore.WithProgress(func(done, total int64) { seen = append(seen, [2]int64{done, total}) })
	steps := [][2]int64{{smallChunk, 3 * smallChunk}, {2 * smallChunk, 3 * smallChunk}, {3 * smallChunk, 3 * smallChunk}}
	requireBlob(t, in.Blobs, put(t, in, data, progress).Key, data, progress)
	require.Equal(t, slices.Concat(steps, steps), seen)
}
