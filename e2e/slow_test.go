//go:build slow

package e2e_test

import (
	"bytes"
	"context"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/objectstore"
	"github.com/blobbus/blobbus/rpcoffload"
)

func dialURL(t *testing.T, url string) *nats.Conn {
	t.Helper()
	nc, err := nats.Connect(url, nats.MaxReconnects(-1), nats.ReconnectWait(50*time.Millisecond), nats.Timeout(patience))
	require.NoError(t, err)
	t.Cleanup(nc.Close)
	return nc
}

func offloadingJetStream(t *testing.T, blobs *objectstore.Client) *rpcoffload.JetStream {
	t.Helper()
	js, err := jetstream.New(blobs.Bus().Conn())
	require.NoError(t, err)
	rpc, err := rpcoffload.New(blobs.Bus().Conn(), rpcoffload.WithBlobs(blobs))
	require.NoError(t, err)
	return rpc.JetStream(js)
}

func requireNextMessage(t *testing.T, consumer jetstream.Consumer, want []byte) {
	t.Helper()
	msg, err := consumer.Next(jetstream.FetchMaxWait(patience))
	require.NoError(t, err)
	require.True(t, bytes.Equal(want, msg.Data()))
	require.NoError(t, msg.DoubleAck(t.Context()))
}

func requireHealthy(c *assert.CollectT, blobs *objectstore.Client) objectstore.Status {
	status, err := blobs.Status(context.Background())
	require.NoError(c, err)
	require.Empty(c, status.Warnings)
	return status
}
