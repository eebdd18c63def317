package ledger

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore/internal/jsapi"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

const (
	feedBacklog = 8192
	loadBatch   = 4096
	// feedSilence is how long a write may be missing from the feed before the
	// mirror gives up on it and loads again.
	feedSilence = 500 * time.Millisecond
)

// A Mirror is an indexed copy of the ledger in memory, which makes a sweep
// cost what is due. NATS republishes every write with its sequence, so a missed
// one shows as a gap, and the mirror then loads again. No consumer is involved.
//
// It may be behind: what deletes anything checks by compare-and-set.
type Mirror struct {
	l      *Ledger
	policy Policy
	log    *slog.Logger

	sub    *nats.Subscription
	writes chan *nats.Msg
	stale  chan struct{} // asks for a load
	stop   context.CancelFunc
	done   sync.WaitGroup

	clock clock

	mu       sync.RWMutex
	index    *index
	cursor   uint64        // every write up to here is in the index
	whole    uint64        // the index lacks no key once the cursor is here
	created  time.Time     // of the stream
	advanced chan struct{} // closed when the cursor moves, if anyone waits
}

func newMirror(l *Ledger, policy Policy, log *slog.Logger) *Mirror {
	return &Mirror{
		l: l, policy: policy, log: log, clock: clock{epoch: time.Now()}, index: newIndex(policy),
		writes: make(chan *nats.Msg, feedBacklog), stale: make(chan struct{}, 1),
	}
}

func (m *Mirror) start(ctx context.Context) (err error) {
	ctx, unguard := m.l.api.Bus.Guard(ctx, m.l.feed+">")
	defer unguard()
	if m.sub, err = m.l.api.Bus.Conn().ChanSubscribe(m.l.feed+">", m.writes); err != nil {
		return err
	}
	// The ledger may be between two leaders.
	var backoff jsapi.Backoff
	for err = m.load(ctx); errors.Is(err, wire.ErrUnavailable) && backoff.Again(ctx); {
		err = m.load(ctx)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("load the ledger: %w", err), m.sub.Unsubscribe())
	}
	ctx, m.stop = context.WithCancel(context.Background())
	m.done.Go(func() { m.follow(ctx) })
	return nil
}

// Close stops following the ledger.
func (m *Mirror) Close() {
	m.stop()
	m.done.Wait()
	_ = m.sub.Unsubscribe() // Fails only if the connection is closed.
}

// Now returns JetStream's time, on which all BlobServers agree.
func (m *Mirror) Now() Time { return m.clock.at(time.Now()) }

// Revision returns how far the mirror has followed the ledger.
func (m *Mirror) Revision() uint64 {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.cursor
}

// head asks the leader for the last revision, and sets the clock.
func (m *Mirror) head(ctx context.Context) (revision uint64, created time.Time, err error) {
	asked := time.Now()
	info, err := m.l.api.Info(ctx, m.l.stream)
	if err != nil {
		return 0, created, err
	}
	m.clock.set(info.TimeStamp, asked, time.Now())
	return info.State.LastSeq, info.Created, nil
}

// Sync waits until the mirror has every write made before the call, and
// returns the ledger's revision.
func (m *Mirror) Sync(ctx context.Context) (uint64, error) {
	before := m.Revision()
	revision, created, err := m.head(ctx)
	if err != nil {
		return 0, err
	}
	m.mu.Lock()
	if revision < before || !created.Equal(m.created) && m.cursor != 0 {
		// The stream was restored or made again, or a power loss took its tail.
		m.cursor = 0
		m.askLoad()
	}
	m.mu.Unlock()
	return revision, m.reach(ctx, revision)
}

func (m *Mirror) askLoad() {
	select {
	case m.stale <- struct{}{}:
	default:
	}
}

// reach waits until the mirror has every write up to a revision.
func (m *Mirror) reach(ctx context.Context, revision uint64) error {
	for deadline := time.Now().Add(jsapi.Patience); time.Now().Before(deadline); {
		m.mu.Lock()
		if m.cursor >= max(revision, m.whole) {
			m.mu.Unlock()
			return nil
		}
		if m.advanced == nil {
			m.advanced = make(chan struct{})
		}
		advanced := m.advanced
		m.mu.Unlock()
		select {
		case <-advanced:
		case <-time.After(feedSilence):
			m.askLoad()
		case <-ctx.Done():
			deadline = time.Time{}
		}
	}
	return bus.Errorf(wire.ErrUnavailable, "the BlobServer has not caught up with the ledger: try again")
}

// advance is called with mu held.
func (m *Mirror) advance(revision uint64) {
	m.cursor = revision
	if m.advanced != nil {
		close(m.advanced)
		m.advanced = nil
	}
}

func (m *Mirror) follow(ctx context.Context) {
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case msg := <-m.writes:
			if !m.take(msg) {
				m.reload(ctx)
			}
		case <-m.stale:
			if len(m.writes) == 0 {
				m.reload(ctx)
			}
		}
	}
}

// take applies one message of the feed, and reports false at a gap.
func (m *Mirror) take(msg *nats.Msg) bool {
	name := strings.TrimPrefix(msg.Subject, m.l.feed)
	if gone := msg.Header.Get(goneHeader); gone != "" {
		revision, _ := strconv.ParseUint(gone, 10, 64)
		m.forget(name, revision)
		return true
	}
	revision := jsapi.Delivered(msg).Seq
	m.mu.Lock()
	defer m.mu.Unlock()
	if revision == m.cursor+1 {
		m.index.put(name, revision, msg.Data)
		m.advance(revision)
	}
	return revision <= m.cursor
}

func (m *Mirror) reload(ctx context.Context) {
	if err := m.load(ctx); err != nil && ctx.Err() == nil {
		m.log.Debug("cannot load the ledger yet", "error", err)
		_ = jsapi.Sleep(ctx, 100*time.Millisecond)
	}
	select {
	case <-m.stale: // Asked for while this load ran.
	default:
	}
}

// load reads the whole ledger. Writes made meanwhile wait in the feed.
func (m *Mirror) load(ctx context.Context) error {
	for len(m.writes) > 0 {
		<-m.writes
	}
	revision, created, err := m.head(ctx)
	if err != nil {
		return err
	}
	fresh := newIndex(m.policy)
	next := uint64(1)
	put := func(s jsapi.Stored) {
		fresh.put(strings.TrimPrefix(s.Subject, m.l.prefix), s.Seq, s.Data)
		next = s.Seq + 1
	}
	for next <= revision {
		if n := m.loadBatch(ctx, next, put); n > 0 {
			continue
		}
		// A replica has no more, or is behind, or is silent: the leader knows.
		s, err := m.l.api.Get(ctx, m.l.stream, jsapi.Query{Seq: next, NextOn: m.l.prefix + ">"})
		if errors.Is(err, jsapi.ErrNoMessage) {
			break
		}
		if err != nil {
			return err
		}
		put(s)
	}
	// A key that was rewritten during the load may have been passed over, and
	// comes only with the feed.
	whole, _, err := m.head(ctx)
	if err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.index, m.created, m.whole = fresh, created, whole
	m.advance(revision)
	return nil
}

// loadBatch passes on what one batched direct get gives, and returns how many.
func (m *Mirror) loadBatch(ctx context.Context, from uint64, put func(jsapi.Stored)) (n int) {
	nc := m.l.api.Bus.Conn()
	msgs := make(chan *nats.Msg, loadBatch+1)
	sub, err := nc.ChanSubscribe(nc.NewInbox(), msgs)
	if err != nil {
		return 0
	}
	defer func() { _ = sub.Unsubscribe() }()
	req := m.l.api.DirectGet(m.l.stream, jsapi.Query{Seq: from, NextOn: m.l.prefix + ">", Batch: loadBatch, MaxBytes: 4 << 20})
	if req.Reply = sub.Subject; nc.PublishMsg(req) != nil {
		return 0
	}
	ctx, stop := m.l.api.Patient(ctx)
	defer stop()
	// A reconnect can cut a piece out of the batch. Each message names the one
	// before it, which shows that.
	for last := "0"; ; n++ {
		select {
		case <-ctx.Done():
			return n
		case msg := <-msgs:
			s := jsapi.Delivered(msg)
			if s.Seq == 0 || msg.Header.Get("Nats-Last-Sequence") != last {
				return n
			}
			put(s)
			last = strconv.FormatUint(s.Seq, 10)
		}
	}
}

// apply takes in a value that this BlobServer wrote or read, ahead of the feed.
// One that the feed has passed may have been removed since.
func (m *Mirror) apply(name string, revision uint64, data []byte) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if revision > m.cursor || m.index.revisions[name] != 0 {
		m.index.put(name, revision, data)
	}
}

func (m *Mirror) forget(name string, upTo uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.index.drop(name, upTo)
}

// doubt is called when the leader does not have a key that the mirror had at a
// revision. A leader that has lost its quorum can be wrong, so a live record,
// which keeps its uploads from the sweep, goes only by a new load.
func (m *Mirror) doubt(name string, revision uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if b := m.index.blobs[name]; b != nil && b.Live() {
		if b.Revision <= revision && b.Revision <= m.cursor && len(m.writes) == 0 {
			m.askLoad()
		}
		return
	}
	m.index.drop(name, revision)
}

func (m *Mirror) revisionOf(name string) uint64 {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.index.revisions[name]
}
