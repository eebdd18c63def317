package tier_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/objectstore/internal/chunk"
	"github.com/blobbus/blobbus/objectstore/internal/storetest"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

func TestEveryTierKeepsChecksAndRemovesACopy(t *testing.T) {
	for name, bucket := range map[string]string{
		"memory": wire.LocalBucket("blobbus", wire.Memory, 0),
		"local":  wire.LocalBucket("blobbus", wire.Messages, 0),
		"HA":     wire.HABucket("blobbus", wire.Messages),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, ctx := storetest.Start(t), t.Context()
			b := s.Buckets
			source := s.Upload(wire.Artifact, storetest.Bytes(1, 2<<20))
			blob := chunk.Blob{Key: source.Key(), Size: source.Size, Digest: source.Digest, Label: "model"}
			write := func(blob chunk.Blob) (wire.Location, error) {
				return b.Write(ctx, blob, []wire.Location{*source.Location}, wire.Location{Bucket: bucket, Upload: wire.NewID()}, nil)
			}

			loc, err := write(blob)
			require.NoError(t, err)
			require.NoError(t, b.RequireWhole(ctx, loc, blob.Size))
			require.NoError(t, b.Verify(ctx, blob, loc, nil))
			require.NoError(t, b.WriteMeta(ctx, blob, loc))
			counts, err := b.CountSubjects(ctx, bucket)
			require.NoError(t, err)
			require.Equal(t, map[string]uint64{chunk.Subject(bucket, loc.Upload): uint64(loc.Chunks(blob.Size)), chunk.MetaSubject(bucket, blob.Key): 1}, counts)

			// The bucket alone says enough to find the copy again.
			key, err := b.NewestKey(ctx, bucket)
			require.NoError(t, err)
			object, _, err := b.ReadMeta(ctx, bucket, key)
			require.NoError(t, err)
			require.Equal(t, blob, object.Blob)
			found, err := b.Locate(ctx, object.Location, object.Size)
			require.NoError(t, err)
			require.Equal(t, loc, found)

			require.NoError(t, b.RemoveChunk(ctx, bucket, loc.Upload, loc.First+1))
			require.ErrorIs(t, b.RequireWhole(ctx, loc, blob.Size), wire.ErrExpired)
			require.True(t, chunk.Bad(b.Verify(ctx, blob, loc, nil)))

			require.NoError(t, b.Remove(ctx, blob.Key, loc))
			require.ErrorIs(t, b.WriteMeta(ctx, blob, loc), wire.ErrExpired, "a late meta message must not outlive the chunks")
			usage, err := b.Usage(ctx, bucket)
			require.NoError(t, err)
			require.Zero(t, usage.State.Msgs)

			blob.Digest = make([]byte, len(blob.Digest))
			_, err = write(blob)
			require.ErrorIs(t, err, wire.ErrCorrupt)
		})
	}
}
