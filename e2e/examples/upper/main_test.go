package main

import (
	"bytes"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/objectstore/blobtest"
	"github.com/blobbus/blobbus/rpcoffload"
)

func TestLargeRequest(t *testing.T) {
	in := blobtest.Start(t)
	require.NoError(t, serve(in.Conn))

	rpc, err := rpcoffload.New(in.Conn)
	require.NoError(t, err)
	reply, err := rpc.Request("upper", bytes.Repeat([]byte("a"), 2<<20), time.Minute)
	require.NoError(t, err)
	require.True(t, bytes.Equal(bytes.Repeat([]byte("A"), 2<<20), reply.Data))
	in.WaitEmpty() // Both bodies have been deleted.
}
