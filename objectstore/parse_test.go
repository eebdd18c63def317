package objectstore_test

import (
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore"
	"github.com/blobbus/blobbus/objectstore/blobtest"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
	"github.com/blobbus/blobbus/objectstore/server"
)

const (
	someDigest = "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08"
	someUpload = "0123456789abcdef01234567"
	someRef    = "v=1 ns=blobbus key=job/message-" + someUpload + " size=2000 bucket=blobbus_memory_0 upload=" + someUpload + " chunk=1024 first=5 last=6 hold=delivery"
)

func TestKeyIsReadAsPeoplePasteIt(t *testing.T) {
	for text, job := range map[string]string{
		" \tjob-7/artifact-" + strings.ToUpper(someDigest) + "\r\n": "job-7",
		"my job/é/artifact-" + someDigest:                           "my job/é",
		"%2E.%2F%2A/artifact-" + someDigest:                         "../*",
	} {
		key, err := objectstore.ParseKey(text)
		require.NoError(t, err)
		require.Equal(t, job, key.Job())
		require.Equal(t, "artifact-"+someDigest, key.Name())
	}
	for _, text := range []string{"", someDigest, "artifact-" + someDigest, "/artifact-" + someDigest, "j/artifact-" + someDigest[1:], "j/log-" + someDigest, "j/blob-" + someUpload, "%00/log-" + someUpload, "%/log-" + someUpload} {
		_, err := objectstore.ParseKey(text)
		require.ErrorIs(t, err, objectstore.ErrInvalid, text)
	}
}

func FuzzParseKey(f *testing.F) {
	f.Add("job/artifact-" + someDigest)
	f.Add("-a b/%2f/LOG-" + someUpload)
	f.Fuzz(func(t *testing.T, text string) {
		key, err := objectstore.ParseKey(text)
		if err != nil {
			require.ErrorIs(t, err, objectstore.ErrInvalid)
			return
		}
		require.Regexp(t, `^[\w%][\w%.-]*/(artifact|message|log)-[0-9a-f]+$`, key.String())
		again, err := objectstore.ParseKey(key.String())
		require.NoError(t, err)
		require.Equal(t, key, again)
	})
}

func offline(t testing.TB) *objectstore.Client {
	blobs, err := objectstore.New(&nats.Conn{})
	require.NoError(t, err)
	return blobs
}

func TestReferenceNamesNothingOutsideItsNamespace(t *testing.T) {
	blobs := offline(t)
	ref, err := blobs.ParseRef(someRef + " later=field")
	require.NoError(t, err)
	require.Equal(t, someRef, ref.String())
	for old, changed := range map[string]string{
		"ns=blobbus": "ns=other", "bucket=blobbus_": "bucket=other_", "memory_0": "ledger", "upload=" + someUpload: "upload=>",
		"size=2000": "size=-1", "chunk=1024": "chunk=0", "last=6": "last=5", "hold=delivery": "hold=%0A", "first=5": "first=5 first=6", "v=1 ": "",
	} {
		_, err := blobs.ParseRef(strings.Replace(someRef, old, changed, 1))
		require.ErrorIs(t, err, objectstore.ErrInvalid, changed)
	}
	_, err = blobs.ParseRef("v=2 anything=else")
	require.ErrorIs(t, err, bus.ErrVersion)
}

func TestAlteredReferenceGivesNoOtherBytes(t *testing.T) {
	t.Parallel()
	in := start(t, server.Config{})
	data := random(1, 3*smallChunk)
	mine, other := put(t, in, data, objectstore.WithKind(objectstore.Message)), put(t, in, random(2, len(data)), objectstore.WithKind(objectstore.Message))
	ref := in.Blobs.Ref(other)
	ref.Key = mine.Key
	requireBlob(t, in.Blobs, ref, data)
	for _, ref.Size = range []int64{0, 2 * smallChunk, 3*smallChunk - 1, 1 << 39} {
		altered := in.Blobs.Ref(mine)
		altered.Size = ref.Size
		_, err := in.Blobs.Get(t.Context(), altered)
		require.ErrorIs(t, err, objectstore.ErrInvalid)
	}
}

func FuzzParseRef(f *testing.F) {
	f.Add(someRef)
	f.Add("v=1 ns=blobbus key=j/artifact-" + someDigest + " size=0")
	blobs := offline(f)
	f.Fuzz(func(t *testing.T, text string) {
		ref, err := blobs.ParseRef(text)
		if err != nil {
			return
		}
		require.Regexp(t, `^v=1 ns=blobbus key=\S+ size=\d+( bucket=blobbus_\w+( \w+=\w+){4})?( hold=\S+)?$`, ref.String())
		again, err := blobs.ParseRef(ref.String())
		require.NoError(t, err)
		require.Equal(t, ref, again)
	})
}

// Whatever bytes arrive as a call, the BlobServer answers and stays up.
func FuzzCalls(f *testing.F) {
	ops := []string{
		wire.OpBegin, wire.OpCommit, wire.OpCopy, wire.OpAbort, wire.OpUnsend, wire.OpMakeRoom, wire.OpLocate, wire.OpReport, wire.OpStat, wire.OpList, wire.OpHold, wire.OpRenew,
		wire.OpRelease, wire.OpAck, wire.OpBind, wire.OpRevision, wire.OpDelete, wire.OpFinish, wire.OpLease, wire.OpManifest, wire.OpSwap, wire.OpScrub,
	}
	commit := wire.Commit{Job: "j", Kind: wire.Message, Digest: make([]byte, 32), Hold: wire.HoldSpec{Name: "h"},
		Location: &wire.Location{Bucket: "blobbus_memory_0", Upload: someUpload, ChunkSize: 1024, First: 1, Last: 1}}
	for op := range ops {
		for _, body := range []any{nil, commit, map[string]any{"key": "j/log-" + someUpload, "job": "*", "name": ">", "stream": "a.b", "ttl": -1}} {
			data, err := bus.Marshal(map[string]any{"v": 1, "body": body})
			require.NoError(f, err)
			f.Add(uint8(op), data)
		}
	}
	in := blobtest.Start(f)
	f.Fuzz(func(t *testing.T, op uint8, data []byte) {
		reply, err := in.Conn.Request("blobbus.call."+ops[int(op)%len(ops)], data, patience)
		require.NoError(t, err)
		var answer struct {
			Version int `msgpack:"v"`
		}
		require.NoError(t, bus.Unmarshal(reply.Data, &answer))
		require.Equal(t, 1, answer.Version)
	})
}
