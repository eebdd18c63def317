package repair_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/objectstore/internal/ledger"
	"github.com/blobbus/blobbus/objectstore/internal/quota"
	"github.com/blobbus/blobbus/objectstore/internal/repair"
	"github.com/blobbus/blobbus/objectstore/internal/storetest"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

func TestBlobIsCopiedRepairedAndAtLastLost(t *testing.T) {
	t.Parallel()
	s, ctx := storetest.Start(t), t.Context()
	p := repair.New(s.Catalog, quota.New(s.Catalog, quota.Limits{}))
	defer p.Close()
	key := s.Record(s.Upload(wire.Artifact, storetest.Bytes(1, 100))).Key
	expect := func(depth repair.Depth, want repair.Finding) *ledger.Record {
		t.Helper()
		found, err := p.Repair(ctx, key, depth, nil)
		require.NoError(t, err)
		require.Equal(t, want, found)
		r, err := s.Get(ctx, key)
		require.NoError(t, err)
		return r
	}
	damage := func(loc *wire.Location) {
		require.NoError(t, s.Buckets.RemoveChunk(ctx, loc.Bucket, loc.Upload, loc.First))
	}

	copied := expect(repair.MissingCopies, repair.Intact)
	require.True(t, copied.Verified)
	require.NotNil(t, copied.HA)

	damage(copied.Local)
	repaired := expect(repair.EveryByte, repair.Repaired)
	require.NotEqual(t, copied.Local.Upload, repaired.Local.Upload)
	require.Empty(t, repaired.Retired)
	require.EqualValues(t, 4, s.Stored(), "each tier has one chunk and one meta message")

	damage(repaired.Local)
	damage(repaired.HA)
	require.Equal(t, repaired.Holds, expect(repair.EveryByte, repair.Lost).Holds)
}
