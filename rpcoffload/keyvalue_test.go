package rpcoffload_test

import (
	"context"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/bus/embedded"
	"github.com/blobbus/blobbus/objectstore"
	"github.com/blobbus/blobbus/objectstore/blobtest"
	"github.com/blobbus/blobbus/rpcoffload"
)

func TestKeyValueCarriesAnySizeAndFreesABodyWithItsRevision(t *testing.T) {
	w := start(t)
	kv := must(w.peer().js().CreateKeyValue(w.ctx, jetstream.KeyValueConfig{Bucket: "b", History: 3}))
	watcher := must(kv.WatchAll(w.ctx))
	require.Nil(t, next(t, watcher.Updates()))

	// Only the header of an update takes the second over the limit.
	sizes := []int{big, maxPayload, 5, big + 1}
	for i, write := range []func([]byte) (uint64, error){
		func(value []byte) (uint64, error) { return kv.Create(w.ctx, "a.k", value) },
		func(value []byte) (uint64, error) { return kv.Update(w.ctx, "a.k", value, 1) },
		func(value []byte) (uint64, error) { return kv.Put(w.ctx, "a.k", value) },
		func(value []byte) (uint64, error) { return kv.PutString(w.ctx, "a.k", string(value)) },
	} {
		revision := must(write(body(sizes[i])))
		for _, entry := range []jetstream.KeyValueEntry{must(kv.Get(w.ctx, "a.k")), must(kv.GetRevision(w.ctx, "a.k", revision)), next(t, watcher.Updates())} {
			same(t, body(sizes[i]), entry.Value())
			require.EqualValues(t, i+1, entry.Revision())
		}
	}
	history := must(kv.History(w.ctx, "a.k"))
	require.Len(t, history, 3)
	for i, entry := range history {
		same(t, body(sizes[i+1]), entry.Value())
	}
	w.waitStored(2)

	require.NoError(t, kv.Purge(w.ctx, "a.k"))
	require.Equal(t, jetstream.KeyValuePurge, next(t, watcher.Updates()).Operation())
	require.NoError(t, watcher.Stop())
	require.Nil(t, next(t, watcher.Updates()))
	w.WaitEmpty()
}

func TestLargeValueFailsAsASmallOneDoesAndLeaksNothing(t *testing.T) {
	w := start(t)
	kv := must(w.peer().js().CreateKeyValue(w.ctx, jetstream.KeyValueConfig{Bucket: "b", LimitMarkerTTL: time.Second}))
	for _, size := range []int{5, big} {
		revision := must(kv.Create(w.ctx, "k", body(size)))
		_, err := kv.Create(w.ctx, "k", body(size))
		require.ErrorIs(t, err, jetstream.ErrKeyExists)
		_, err = kv.Update(w.ctx, "k", body(size), revision+1)
		require.ErrorIs(t, err, jetstream.ErrKeyRevisionMismatch)
		for _, key := range []string{"", "a b", "a..b", "a.>", "k\n"} {
			_, err = kv.Put(w.ctx, key, body(size))
			require.ErrorIs(t, err, jetstream.ErrInvalidKey)
		}
		require.NoError(t, kv.Delete(w.ctx, "k"))
	}
	_, err := kv.Create(w.ctx, "k", body(big), jetstream.KeyTTL(time.Second))
	require.ErrorIs(t, err, bus.ErrInvalid)
	must(kv.Create(w.ctx, "k", body(big), rpcoffload.KeyTTL(time.Second)))
	w.WaitEmpty()

	_, err = must(w.peer(rpcoffload.ReceiveOnly()).js().KeyValue(w.ctx, "b")).Put(w.ctx, "k", body(big))
	require.ErrorIs(t, err, nats.ErrMaxPayload)
}

func TestLargeValueGoesThroughADomainAndAMirror(t *testing.T) {
	w := start(t, blobtest.WithNATS(embedded.Config{MaxPayload: maxPayload, Domain: "hub"}))
	p := w.peer()
	js := p.JetStream(must(jetstream.NewWithDomain(p.nc, "hub")))
	origin := must(js.CreateKeyValue(w.ctx, jetstream.KeyValueConfig{Bucket: "b", MaxValueSize: 2000}))
	mirror := must(js.CreateKeyValue(w.ctx, jetstream.KeyValueConfig{Bucket: "m", Mirror: &jetstream.StreamSource{Name: "b"}}))
	must(origin.Put(w.ctx, "k", body(3000)))
	same(t, body(3000), must(origin.Get(w.ctx, "k")).Value())
	revision := must(mirror.Put(w.ctx, "k", body(big)))
	w.waitMessages(must(js.Stream(w.ctx, "KV_m")), 1)
	w.until("the value arrives", func() bool { return must(origin.Get(w.ctx, "k")).Revision() == revision })
	same(t, body(big), must(origin.Get(w.ctx, "k")).Value())
}

func TestWatcherSkipsWhatWasReplacedAndReportsWhatWasLost(t *testing.T) {
	w := start(t)
	p := w.peer()
	kv := must(p.js().CreateKeyValue(w.ctx, jetstream.KeyValueConfig{Bucket: "b"}))
	must(kv.Put(w.ctx, "lost", body(big)))
	w.loseBodies()
	_, err := kv.Get(w.ctx, "lost")
	require.ErrorIs(t, err, objectstore.ErrNotFound)

	ctx, cancel := context.WithCancel(w.ctx)
	defer cancel()
	watcher := must(kv.WatchAll(ctx))
	require.ErrorIs(t, next(t, p.failures), objectstore.ErrNotFound)
	// The watcher waits to hand over the end of the initial values meanwhile.
	must(kv.Put(w.ctx, "k", body(big)))
	must(kv.Put(w.ctx, "k", body(big+1)))
	require.Nil(t, next(t, watcher.Updates()))
	same(t, body(big+1), next(t, watcher.Updates()).Value())
	require.Empty(t, p.failures)
}
