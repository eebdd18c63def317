package objectstore_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/bus/embedded"
	"github.com/blobbus/blobbus/objectstore"
	"github.com/blobbus/blobbus/objectstore/blobtest"
	"github.com/blobbus/blobbus/objectstore/server"
)

// smallChunk is the chunk size that a max_payload of 64 KiB gives.
const smallChunk = 47 << 10

const patience = time.Minute

// start runs an installation whose max_payload is 64 KiB.
func start(t *testing.T, cfg server.Config, opts ...blobtest.Option) *blobtest.Installation {
	t.Helper()
	return blobtest.Start(t, append(opts, blobtest.WithServer(cfg), blobtest.WithNATS(embedded.Config{MaxPayload: 64 << 10}))...)
}

func random(seed, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8(sha256.Sum256(fmt.Append(nil, seed, size))).Read(data)
	return data
}

func stream(data []byte) io.Reader { return struct{ io.Reader }{bytes.NewReader(data)} }

func file(t *testing.T, data []byte) *os.File {
	t.Helper()
	path := filepath.Join(t.TempDir(), "blob")
	require.NoError(t, os.WriteFile(path, data, 0o600))
	f, err := os.Open(path)
	require.NoError(t, err)
	t.Cleanup(func() { f.Close() })
	return f
}

func put(t *testing.T, in *blobtest.Installation, data []byte, opts ...objectstore.PutOption) objectstore.Info {
	t.Helper()
	info, err := in.Blobs.PutBytes(t.Context(), "job", data, opts...)
	require.NoError(t, err)
	return info
}

func requireBlob(t *testing.T, blobs *objectstore.Client, blob objectstore.Locator, want []byte, opts ...objectstore.ReadOption) {
	t.Helper()
	got, err := blobs.Get(t.Context(), blob, opts...)
	require.NoError(t, err)
	require.True(t, bytes.Equal(want, got), "got %d bytes that are not the %d put", len(got), len(want))
}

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

func TestClusterSpreadsLocalBucketsAndReplicatesHA(t *testing.T) {
	t.Parallel()
	in := start(t, server.Config{}, blobtest.WithCluster())
	data := random(1, 1<<20)
	requireBlob(t, in.Blobs, put(t, in, data).Key, data)
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		status, err := in.Blobs.Status(t.Context())
		require.NoError(c, err)
		nodes := map[string]int{}
		for _, b := range status.Buckets {
			if b.Tier == objectstore.HATier {
				require.Equal(c, 3, b.Replicas)
			} else {
				require.Equal(c, 1, b.Replicas)
				nodes[b.Node]++
			}
		}
		require.Equal(c, map[string]int{"node-0": 3, "node-1": 3, "node-2": 3}, nodes)
	}, patience, 50*time.Millisecond)
}
