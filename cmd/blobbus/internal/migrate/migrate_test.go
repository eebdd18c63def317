package migrate

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/bus/embedded"
)

func start(t *testing.T, dir string) (*embedded.Server, jetstream.JetStream) {
	s, err := embedded.Start(embedded.Config{Dir: dir})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	nc, err := s.Connect()
	require.NoError(t, err)
	t.Cleanup(nc.Close)
	js, err := jetstream.New(nc)
	require.NoError(t, err)
	return s, js
}

func TestStreamsAreCopiedOnceAndNeverOverOthers(t *testing.T) {
	ctx, folder := t.Context(), t.TempDir()
	old, source := start(t, folder)
	_, err := source.CreateStream(ctx, jetstream.StreamConfig{Name: "ORDERS"})
	require.NoError(t, err)
	_, err = source.Publish(ctx, "ORDERS", []byte("first"))
	require.NoError(t, err)
	_, target := start(t, "")
	copied := 0
	m := Migration{Folder: folder, Target: target, Replicas: 1, Done: func(*jetstream.StreamInfo) { copied++ }}
	require.ErrorContains(t, m.Run(ctx), "another server is using")
	require.NoError(t, old.Close())

	for range 2 {
		require.NoError(t, m.Run(ctx))
	}
	require.Equal(t, 2, copied)
	stream, err := target.Stream(ctx, "ORDERS")
	require.NoError(t, err)
	msg, err := stream.GetMsg(ctx, 1)
	require.NoError(t, err)
	require.Equal(t, "first", string(msg.Data))

	_, err = target.Publish(ctx, "ORDERS", []byte("second"))
	require.NoError(t, err)
	require.ErrorContains(t, m.Run(ctx), "has a different stream ORDERS")
	m.Replicas = 3
	require.ErrorContains(t, m.Run(ctx), "not in a cluster")
}

func TestFoldersThatCannotBeCopiedWholeAreRefused(t *testing.T) {
	_, target := start(t, "")
	for want, path := range map[string]string{
		"is not a data folder":   "photos",
		`in NATS account "SHOP"`: "jetstream/SHOP/streams/ORDERS",
		"open stream DAMAGED":    "jetstream/$G/streams/DAMAGED",
	} {
		folder := t.TempDir()
		require.NoError(t, os.MkdirAll(filepath.Join(folder, path), 0o700))
		require.ErrorContains(t, Migration{Folder: folder, Target: target, Replicas: 1}.Run(t.Context()), want)
	}
}
