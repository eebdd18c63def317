package objectstore_test

import (
	"crypto/sha256"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
	"github.com/blobbus/blobbus/objectstore/server"
)

func TestSmallPutIsOneMessageFromTheClient(t *testing.T) {
	t.Parallel()
	in := startQuiet(t, server.Config{DisableHA: true})
	put(t, in, []byte("this one learns the layout"))
	var stored []objectstore.Info
	for _, kind := range []objectstore.Kind{objectstore.Artifact, objectstore.Message} {
		for _, size := range []int{0, 4 << 10, smallChunk - 1} {
			data, before := random(1, size), in.Conn.Stats().OutMsgs
			info, err := in.Blobs.Put(t.Context(), "job", stream(data), objectstore.WithKind(kind))
			require.NoError(t, err)
			require.EqualValues(t, 1, in.Conn.Stats().OutMsgs-before, "%s of %d bytes", kind, size)
			stored = append(stored, info)
		}
	}
	// The reads come last, because they go on sending messages in the background.
	for _, info := range stored {
		data := random(1, int(info.Size))
		requireBlob(t, in.Blobs, info.Key, data)
		requireStockReads(t, in, info, data)
	}
}

// The client's layout names a BlobServer that has gone, and then one that is frozen.
func TestSmallPutFallsBackToAnUploadAndItsLateCommitStoresNothing(t *testing.T) {
	t.Parallel()
	in, ctx := startQuiet(t, server.Config{}), t.Context()
	require.NoError(t, in.Blobs.Delete(ctx, put(t, in, []byte("first")).Key))
	in.StopServer()
	in.StartServer()
	require.NoError(t, in.Blobs.Delete(ctx, put(t, in, []byte("second")).Key))
	require.NoError(t, in.Blobs.Delete(ctx, put(t, in, []byte("third")).Key))

	b := in.Blobs.Bus()
	layout, err := bus.Call[wire.Layout](ctx, b, b.Subject("call", wire.OpLayout), wire.None{})
	require.NoError(t, err)
	frozen := make(chan *nats.Msg, 1)
	_, err = in.Conn.ChanSubscribe(b.Subject("call", wire.OpCommit, layout.Server), frozen)
	require.NoError(t, err)
	in.StopServer()
	in.StartServer()
	data := []byte("fourth")
	info := put(t, in, data)
	require.Len(t, frozen, 1)
	requireBlob(t, in.Blobs, info.Key, data)
	require.NoError(t, in.Blobs.Delete(ctx, info.Key))

	digest := sha256.Sum256(data)
	err = newRival(t, in).call(wire.OpCommit, wire.Commit{
		Job: "job", Kind: wire.Artifact, Size: int64(len(data)), Digest: digest[:], Hold: wire.HoldSpec{Name: "late"},
		Inline: &wire.Inline{Bucket: "blobbus_artifacts_0", Upload: wire.NewID(), ChunkSize: smallChunk, Body: data, Deadline: 1},
	})
	require.ErrorContains(t, err, "too late")
	in.WaitEmpty()
}
