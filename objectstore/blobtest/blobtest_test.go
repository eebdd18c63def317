package blobtest

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestLeakCheckSeesBlobsAndStrayChunks(t *testing.T) {
	in, ctx := Start(t), t.Context()
	require.NoError(t, in.leftover(ctx, true))
	info, err := in.Blobs.PutBytes(ctx, "job", []byte("data"))
	require.NoError(t, err)
	require.NoError(t, in.leftover(ctx, false))
	require.ErrorContains(t, in.leftover(ctx, true), info.Key.String())

	_, err = in.Conn.Request("$O.blobbus_messages_0.C.stray", nil, patience)
	require.NoError(t, err)
	require.ErrorContains(t, in.leftover(ctx, false), "stray")
	in.StopServer()
}
