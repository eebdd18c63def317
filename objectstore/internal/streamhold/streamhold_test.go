package streamhold

import (
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/objectstore/internal/ledger"
	"github.com/blobbus/blobbus/objectstore/internal/storetest"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// A fixture is a Watcher that sweeps only when the test says so.
type fixture struct {
	*storetest.Store
	t       *testing.T
	js      jetstream.JetStream
	watcher *Watcher
}

func start(t *testing.T) *fixture {
	t.Parallel()
	store := storetest.Start(t)
	js, err := jetstream.New(store.API.Bus.Conn(), jetstream.WithDefaultTimeout(time.Minute))
	require.NoError(t, err)
	return &fixture{store, t, js, New(store.Catalog, 0)}
}

func (f *fixture) stream(cfg jetstream.StreamConfig) jetstream.Stream {
	s, err := f.js.CreateOrUpdateStream(f.t.Context(), cfg)
	require.NoError(f.t, err)
	return s
}

func on(name, subject string) jetstream.StreamConfig {
	return jetstream.StreamConfig{Name: name, Subjects: []string{subject}}
}

func sourcing(name string, origins ...string) jetstream.StreamConfig {
	cfg := jetstream.StreamConfig{Name: name}
	for _, origin := range origins {
		cfg.Sources = append(cfg.Sources, &jetstream.StreamSource{Name: origin})
	}
	return cfg
}

// body stores a blob with a pending hold named "test".
func (f *fixture) body(subject string) wire.Key {
	req := f.Upload(wire.Message, []byte("body"))
	req.Hold.Subject, req.Hold.TTL = subject, time.Hour
	return f.Record(req).Key
}

func (f *fixture) send(subject string, key wire.Key) uint64 {
	ack, err := f.js.PublishMsg(f.t.Context(), &nats.Msg{Subject: subject, Header: nats.Header{wire.RefHeader: {"v=1 key=" + key.String()}}})
	require.NoError(f.t, err)
	return ack.Sequence
}

// publish stores a body, and binds it to a new message.
func (f *fixture) publish(stream, subject string) wire.Key {
	key := f.body(subject)
	_, err := f.watcher.Bind(f.t.Context(), wire.Bind{Key: key, Hold: "test", Stream: stream, Sequence: f.send(subject, key)})
	require.NoError(f.t, err)
	return key
}

func (f *fixture) editHold(key wire.Key, edit func(*ledger.Hold)) {
	_, err := f.Update(f.t.Context(), key, func(r *ledger.Record) (*ledger.Record, error) {
		h, _ := r.Hold("test")
		edit(&h)
		return r.SetHold(h)
	})
	require.NoError(f.t, err)
}

func (f *fixture) expire(key wire.Key) {
	f.editHold(key, func(h *ledger.Hold) { h.Expires = f.Ledger.Now() })
}

func (f *fixture) sweep() {
	now := f.Ledger.Now()
	require.NoError(f.t, f.watcher.Sweep(f.t.Context(), f.Ledger.View.Expired(now, sweepBatch), now))
}

func (f *fixture) holds(key wire.Key) []ledger.Hold {
	if r := f.Ledger.View.Peek(key).Record; r.Live() {
		return r.Holds
	}
	return nil
}

func (f *fixture) until(what string, done func() bool) {
	f.t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !done(); time.Sleep(20 * time.Millisecond) {
		require.True(f.t, time.Now().Before(deadline), "gave up waiting until %s", what)
	}
}

// heldBy sweeps until the blob's holds are one for each of the streams, and no others.
func (f *fixture) heldBy(key wire.Key, streams ...string) {
	f.t.Helper()
	f.until("the right streams hold the blob", func() bool {
		f.sweep()
		holds, bound := f.holds(key), map[string]bool{}
		require.True(f.t, len(holds) > 0 || len(streams) == 0, "the blob was freed")
		for _, h := range holds {
			bound[h.Stream] = h.Bound()
		}
		for _, stream := range streams {
			if !bound[stream] {
				return false
			}
		}
		return len(holds) == len(streams)
	})
}

func (f *fixture) has(s jetstream.Stream, messages uint64) {
	f.t.Helper()
	f.until("the stream has its messages", func() bool {
		info, err := s.Info(f.t.Context())
		return err == nil && info.State.Msgs == messages
	})
}

func (f *fixture) purge(streams ...jetstream.Stream) {
	for _, s := range streams {
		require.NoError(f.t, s.Purge(f.t.Context()))
	}
}

func TestCopyIsFoundBeyondStreamsThatNoLongerHaveIt(t *testing.T) {
	f := start(t)
	cfg := on("orders", "orders")
	cfg.RePublish = &jetstream.RePublish{Source: "*", Destination: "again.{{wildcard(1)}}"}
	orders, again := f.stream(cfg), f.stream(on("again", "again.orders"))
	mirror := f.stream(jetstream.StreamConfig{Name: "mirror", Mirror: &jetstream.StreamSource{Name: "again"}})
	last := f.stream(sourcing("last", "mirror"))
	key := f.publish("orders", "orders")
	f.has(last, 1)
	f.purge(orders, again, mirror)
	f.heldBy(key, "last")
	f.purge(last)
	f.heldBy(key)
}

func TestStreamWithTwoCopiesHoldsUntilBothHaveGone(t *testing.T) {
	f := start(t)
	orders, left, right := f.stream(on("orders", "orders")), f.stream(sourcing("left", "orders")), f.stream(sourcing("right", "orders"))
	both := f.stream(sourcing("both", "left", "right"))
	key := f.publish("orders", "orders")
	f.has(both, 2)
	f.purge(orders, left, right)
	f.heldBy(key, "both")
	require.NoError(t, both.DeleteMsg(t.Context(), 1))
	f.until("the second copy holds the blob", func() bool {
		f.sweep()
		require.Len(t, f.holds(key), 1)
		return f.holds(key)[0].Sequence == 2
	})
	f.purge(both)
	f.heldBy(key)
}

func TestCopyOutlivesTheLinkThatMadeItAndARestart(t *testing.T) {
	f := start(t)
	old, moved := f.stream(on("old", "orders")), f.stream(sourcing("new", "old"))
	key := f.publish("old", "orders")
	f.heldBy(key, "old", "new")
	f.stream(on("new", "elsewhere"))
	f.watcher = New(f.Catalog, 0)
	f.purge(old)
	f.heldBy(key, "new")
	f.purge(moved)
	f.heldBy(key)
}

func TestSearchWaitsForAStreamThatLags(t *testing.T) {
	f := start(t)
	orders := f.stream(on("orders", "orders"))
	// Nothing answers under this prefix, so the source never hears from its origin.
	f.stream(jetstream.StreamConfig{Name: "cut", Sources: []*jetstream.StreamSource{{Name: "orders", External: &jetstream.ExternalStream{APIPrefix: "nowhere"}}}})
	key := f.publish("orders", "orders")
	f.purge(orders)
	age := func(d time.Duration) {
		f.sweep()
		for _, q := range f.watcher.searches {
			q.began, q.firstPass = q.began.Add(-d), time.Now().Add(-d)
		}
		f.sweep()
	}
	age(maxLagWait / 2)
	require.Len(t, f.holds(key), 1)
	age(maxLagWait)
	f.heldBy(key)
}

// A node whose clock is behind dates a message before its hold. A hold that is
// dated ahead looks the same.
func TestSkewBetweenClocksDoesNotFreeABody(t *testing.T) {
	f := start(t)
	f.stream(on("orders", "orders"))
	for _, skew := range []time.Duration{5 * time.Second, 50 * time.Minute} {
		key := f.body("orders")
		f.send("orders", key)
		f.editHold(key, func(h *ledger.Hold) { h.Since = h.Since.Add(skew) })
		f.expire(key)
		f.heldBy(key, "orders")
	}
}

func TestSearchesShareOneReadingOfAStream(t *testing.T) {
	f := start(t)
	orders, archive := f.stream(on("orders", "orders")), f.stream(sourcing("archive", "orders"))
	const messages = 100
	var keys []wire.Key
	for range messages {
		keys = append(keys, f.publish("orders", "orders"))
	}
	f.has(archive, messages)
	f.purge(orders)
	reads, err := f.API.Bus.Conn().SubscribeSync("$JS.API.STREAM.MSG.GET.archive")
	require.NoError(t, err)
	f.until("every hold has moved", func() bool { f.sweep(); return len(f.Ledger.View.Bindings("orders", 0, 1)) == 0 })
	require.Len(t, f.Ledger.View.Bindings("archive", 0, sweepBatch), len(keys))
	n, _, err := reads.Pending()
	require.NoError(t, err)
	require.InDelta(t, 2*messages, n, messages, "each is read by the scan, and again before it gets its hold")
}

func TestDeletedStreamHoldsForTheRetention(t *testing.T) {
	f := start(t)
	f.stream(on("orders", "orders"))
	key := f.publish("orders", "orders")
	require.NoError(t, f.js.DeleteStream(t.Context(), "orders"))
	f.stream(on("orders", "orders")) // as an application does when it starts
	f.sweep()
	require.WithinDuration(t, time.Now().Add(f.Ledger.Policy.Retention), f.holds(key)[0].Expires.Std(), time.Minute)
	f.expire(key)
	f.heldBy(key)
}

func TestBodyStaysForTheStatedTimeAfterItsMessage(t *testing.T) {
	f := start(t)
	f.watcher = New(f.Catalog, 24*time.Hour)
	orders := f.stream(on("orders", "orders"))
	key := f.publish("orders", "orders")
	f.purge(orders)
	f.sweep()
	h := f.holds(key)[0]
	require.WithinDuration(t, time.Now().Add(24*time.Hour), h.Expires.Std(), time.Minute)
	require.False(t, f.Ledger.View.Peek(key).Expire(h.Expires).Live())
}

func TestBindRefusesAnotherStreamOfTheSameName(t *testing.T) {
	f := start(t)
	f.stream(on("orders", "orders"))
	f.publish("orders", "orders")
	key := f.body("orders")
	for _, req := range []wire.Bind{{Sequence: 1}, {Sequence: 7}, {Sequence: f.send("orders", key), Domain: new("leaf")}} {
		req.Key, req.Hold, req.Stream = key, "test", "orders"
		_, err := f.watcher.Bind(t.Context(), req)
		require.ErrorContains(t, err, mustBeVisible)
	}
}

func TestRepliesShareOneQuestionAboutStreams(t *testing.T) {
	f := start(t)
	questions, err := f.API.Bus.Conn().SubscribeSync("$JS.API.STREAM.NAMES")
	require.NoError(t, err)
	asOf := f.Ledger.Now().Add(-time.Second)
	for range 100 {
		streams, err := f.watcher.subjects.streams(t.Context(), nats.NewInbox(), asOf)
		require.NoError(t, err)
		require.Empty(t, streams)
	}
	n, _, err := questions.Pending()
	require.NoError(t, err)
	require.Equal(t, 1, n)
}

func TestRepublishDestinationBecomesAFilter(t *testing.T) {
	for destination, want := range map[string]string{
		"a.>": "a.>", "a.b": "a.b", "a.$1.b": "a.>", "$KV.{{split(1,-)}}.b": "$KV.>", "{{ wildcard(1) }}": ">",
	} {
		require.Equal(t, want, filterFor(destination))
	}
}

func TestNewHoldDoesNotWaitBehindAnotherCallersQuestion(t *testing.T) {
	f := start(t)
	f.stream(on("orders", "orders"))
	before := f.Ledger.Now()
	_, err := f.watcher.subjects.streams(t.Context(), "orders", before)
	require.NoError(t, err)
	f.watcher.subjects.questionAbout("orders").asking <- struct{}{}
	streams, err := f.watcher.subjects.streams(t.Context(), "orders", before)
	require.NoError(t, err)
	require.Equal(t, []string{"orders"}, streams)
}

func TestSourceThatStoresAMessageTwiceHoldsUntilBothHaveGone(t *testing.T) {
	f := start(t)
	cfg := sourcing("archive", "orders")
	cfg.Subjects = []string{"again"}
	orders, archive := f.stream(on("orders", "orders")), f.stream(cfg)
	key := f.publish("orders", "orders")
	f.has(archive, 1)
	f.send("again", key) // as NATS does when it resumes from too early a sequence
	f.purge(orders)
	f.heldBy(key, "archive")
	require.NoError(t, archive.DeleteMsg(t.Context(), 1))
	f.until("the second copy holds the blob", func() bool {
		f.sweep()
		require.Len(t, f.holds(key), 1)
		return f.holds(key)[0].Sequence == 2
	})
}

func TestCapturedPublishWhoseStreamIsDeletedBeforeItsTTLHoldsForTheRetention(t *testing.T) {
	f := start(t)
	f.stream(on("orders", "orders"))
	key := f.body("orders")
	f.editHold(key, func(h *ledger.Hold) { h.Published = "orders" })
	f.send("orders", key)
	require.NoError(t, f.js.DeleteStream(t.Context(), "orders"))
	f.expire(key)
	f.until("the hold is prolonged", func() bool {
		f.sweep()
		require.Len(t, f.holds(key), 1)
		return f.holds(key)[0].Expires > f.Ledger.Now().Add(f.Ledger.Policy.Retention/2)
	})
	f.stream(on("orders", "orders"))
	f.send("orders", key) // as a restore does
	f.expire(key)
	f.heldBy(key, "orders")
}
