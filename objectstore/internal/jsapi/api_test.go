package jsapi_test

import (
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/objectstore/internal/jsapi"
	"github.com/blobbus/blobbus/objectstore/internal/storetest"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

func TestRefusalsBecomeErrorsToBranchOn(t *testing.T) {
	t.Parallel()
	api, ctx := storetest.Connect(t), t.Context()
	cfg := jetstream.StreamConfig{Name: "S", Subjects: []string{"s.*"}, MaxBytes: 1000, Discard: jetstream.DiscardNew}
	require.NoError(t, api.Create(ctx, cfg))

	_, err := api.Info(ctx, "OTHER")
	require.ErrorIs(t, err, jsapi.ErrNoStream)
	_, err = api.Get(ctx, "S", jsapi.Query{LastOn: "s.a"})
	require.ErrorIs(t, err, jsapi.ErrNoMessage)
	_, err = api.Publish(ctx, &nats.Msg{Subject: "s.a", Header: jsapi.Expect("", 7)})
	require.ErrorIs(t, err, jsapi.ErrMismatch)
	_, err = api.Publish(ctx, &nats.Msg{Subject: "s.a", Data: make([]byte, 2000)})
	require.ErrorIs(t, err, wire.ErrFull)
	_, err = api.Publish(ctx, &nats.Msg{Subject: "nowhere"})
	require.ErrorIs(t, err, wire.ErrUnavailable)

	err = api.Create(ctx, jetstream.StreamConfig{Name: "WIDE", Replicas: 3})
	require.True(t, jsapi.HasCode(err, jsapi.CodeNotClustered))
	require.NotErrorIs(t, err, wire.ErrUnavailable, "trying again cannot help")
}

func TestPurgeSparesOtherSubjectsAndLaterMessages(t *testing.T) {
	t.Parallel()
	api, ctx := storetest.Connect(t), t.Context()
	require.NoError(t, api.Create(ctx, jetstream.StreamConfig{Name: "S", Subjects: []string{"s.*"}}))
	for _, subject := range []string{"s.b", "s.a", "s.a", "s.a"} {
		_, err := api.Publish(ctx, &nats.Msg{Subject: subject})
		require.NoError(t, err)
	}
	require.Error(t, api.Purge(ctx, "S", "", 0))
	require.NoError(t, api.Purge(ctx, "S", "s.a", 3))
	counts, err := api.Subjects(ctx, "S", ">")
	require.NoError(t, err)
	require.Equal(t, map[string]uint64{"s.a": 1, "s.b": 1}, counts)
}

func TestSilenceEndsARequest(t *testing.T) {
	t.Parallel()
	api := storetest.Connect(t)
	_, err := api.Bus.Conn().SubscribeSync("silent")
	require.NoError(t, err)
	_, err = api.Request(t.Context(), &nats.Msg{Subject: "silent"})
	require.ErrorIs(t, err, wire.ErrUnavailable)
}
