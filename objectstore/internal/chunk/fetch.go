package chunk

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore/internal/jsapi"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

const (
	maxBatch = 64 // chunks
	// leaderChunks is how many chunks come from the leader after a replica went
	// silent, since the same one may well be asked again.
	leaderChunks = 32
	// followWindow is the read window behind an upload that is under way. The reader
	// falls that far behind the writer, so it is small.
	followWindow = 1 << 20
)

// ErrNotYet means that the next chunk of an unfinished upload is not there.
var ErrNotYet = errors.New("the chunk has not been stored yet")

// A fetcher reads consecutive chunks of one copy by batched direct get, ahead
// of its caller and with no consumer.
type fetcher struct {
	*Mover
	loc             wire.Location
	size            int64
	stream, subject string

	position int    // the next chunk to hand over
	seq      uint64 // it is the subject's first message from here on
	end      int    // the chunk after the last one wanted
	asked    int    // the chunk after the last one asked for
	byLeader int

	inbox   *inbox
	queue   []*batch
	tokens  int
	mu      sync.Mutex
	waiting map[string]*batch
}

type batch struct {
	token   string
	unread  int // the caller's side
	ahead   int64
	due     int // the inbox's side
	started time.Time
	release func()
	msgs    chan *nats.Msg
	lastSeq atomic.Uint64 // set once every chunk has arrived
}

// fetch prepares to read the chunks that hold bytes from up to to. It may have
// to begin at an earlier chunk, whose sequence is known.
func (m *Mover) fetch(loc wire.Location, size, from, to int64) *fetcher {
	f := &fetcher{Mover: m, loc: loc, size: size, stream: StreamName(loc.Bucket), subject: Subject(loc.Bucket, loc.Upload), end: loc.Chunks(to)}
	f.position, f.seq = loc.Nearest(size, int(from/int64(loc.ChunkSize)))
	f.asked = f.position
	if f.end-f.position > 1 {
		f.waiting = map[string]*batch{}
		f.inbox = m.listen(m.api.Subject("DIRECT.GET."+f.stream), f.arrive)
	}
	return f
}

func (f *fetcher) unfinished() bool { return f.loc.Last == wire.Unfinished }

// offset is where the next chunk begins in the blob.
func (f *fetcher) offset() int64 { return int64(f.position) * int64(f.loc.ChunkSize) }

// next returns the next chunk's plain bytes, which the caller may keep.
func (f *fetcher) next(ctx context.Context) (plain []byte, err error) {
	length := int(min(int64(f.loc.ChunkSize), f.size-f.offset()))
	var msg jsapi.Stored
	useLeader := f.byLeader > 0
	if useLeader {
		f.byLeader--
	} else {
		if msg, err = f.direct(ctx); err == nil && f.unfinished() && msg.Seq < f.seq {
			f.forget() // It is a status, or an earlier chunk that askedSeq's guess has found.
			return nil, ErrNotYet
		}
		if err == nil {
			plain, err = f.unpack(msg, f.loc.Upload, f.position, length)
		}
		// A replica may be behind or frozen. Only the leader can say that a
		// chunk is missing.
		if errors.Is(err, wire.ErrUnavailable) && wire.TierOf(f.loc.Bucket) == wire.HATier {
			f.byLeader = leaderChunks
		}
		useLeader = Bad(err) || f.byLeader > 0
	}
	if useLeader {
		f.forget()
		if msg, err = f.leader(ctx); err == nil {
			plain, err = f.unpack(msg, f.loc.Upload, f.position, length)
		}
	}
	if err == nil && f.position == f.loc.Chunks(f.size)-1 && msg.Seq != f.loc.Last && !f.unfinished() {
		err = bus.Errorf(wire.ErrCorrupt, "the copy does not end at chunk %d", f.position)
	}
	if err != nil {
		return nil, err
	}
	f.position, f.seq = f.position+1, msg.Seq+1
	f.asked = max(f.asked, f.position)
	return plain, nil
}

func (f *fetcher) leader(ctx context.Context) (jsapi.Stored, error) {
	msg, err := f.single(ctx, func(q jsapi.Query) (jsapi.Stored, error) { return f.api.Get(ctx, f.stream, q) })
	if errors.Is(err, jsapi.ErrNoMessage) || errors.Is(err, jsapi.ErrNoStream) && wire.InMemory(f.loc.Bucket) {
		err = bus.Errorf(wire.ErrCorrupt, "chunk %d is missing", f.position)
	}
	return msg, err
}

// single gets one chunk by one request, within the budget.
func (f *fetcher) single(ctx context.Context, get func(jsapi.Query) (jsapi.Stored, error)) (jsapi.Stored, error) {
	cost := f.incomingCost(int(min(int64(f.loc.ChunkSize), f.size)))
	if err := f.incoming.Acquire(ctx, cost); err != nil {
		return jsapi.Stored{}, context.Cause(ctx)
	}
	defer f.incoming.Release(cost)
	return get(jsapi.Query{Seq: f.seq, NextOn: f.subject})
}

func (f *fetcher) direct(ctx context.Context) (jsapi.Stored, error) {
	if f.inbox != nil {
		msg, err := f.batched(ctx)
		if !errors.Is(err, errInboxClosed) {
			return msg, err
		}
		f.close()
	}
	return f.single(ctx, func(q jsapi.Query) (jsapi.Stored, error) {
		reply, err := f.api.Request(ctx, f.api.DirectGet(f.stream, q))
		if err != nil {
			return jsapi.Stored{}, err
		}
		return jsapi.Delivered(reply), nil
	})
}

func (f *fetcher) batched(ctx context.Context) (jsapi.Stored, error) {
	if err := f.ask(ctx); err != nil {
		return jsapi.Stored{}, err
	}
	b := f.queue[0]
	msg, err := await(ctx, f.Mover, f.inbox, b.msgs)
	if err != nil {
		return jsapi.Stored{}, err
	}
	if msg.Header.Get("Status") == "503" {
		return jsapi.Stored{}, jsapi.Transient(nats.ErrNoResponders)
	}
	if b.unread--; b.unread == 0 {
		f.queue = f.queue[1:]
		f.ahead.Release(b.ahead)
	}
	return jsapi.Delivered(msg), nil
}

// ask fills the window. It waits for budget only when nothing is on its way,
// and then asks for little: a reader that pauses must not hold up the others.
func (f *fetcher) ask(ctx context.Context) error {
	for f.asked < f.end {
		window := max(1, min(2*maxBatch, int(f.readWindow.Load())/f.loc.ChunkSize))
		if f.unfinished() {
			window = min(window, max(2, followWindow/f.loc.ChunkSize))
		}
		count := min(max(1, window/2), f.end-f.asked)
		seq, known := f.askedSeq()
		if len(f.queue) > 0 && (!known || f.asked-f.position+count > window) {
			return nil
		}
		b := &batch{ahead: int64(count * f.loc.ChunkSize)}
		if !f.ahead.TryAcquire(b.ahead) {
			if len(f.queue) > 0 {
				return nil
			}
			count, b.ahead = 1, 0
		}
		cost := f.incomingCost(count * f.loc.ChunkSize)
		if len(f.queue) > 0 && !f.incoming.TryAcquire(cost) {
			f.ahead.Release(b.ahead)
			return nil
		}
		if len(f.queue) == 0 && f.incoming.Acquire(ctx, cost) != nil {
			f.ahead.Release(b.ahead)
			return context.Cause(ctx)
		}
		b.release = reserved(f.incoming, cost)
		if err := f.request(b, seq, count); err != nil {
			return err
		}
	}
	return nil
}

// askedSeq returns where the next batch begins, if that is known yet. Uploads
// interleave, so it comes from the index or from the batch before.
func (f *fetcher) askedSeq() (seq uint64, known bool) {
	if len(f.queue) == 0 {
		return f.seq, true
	}
	if position, seq := f.loc.Nearest(f.size, f.asked); position == f.asked {
		return seq, true
	}
	if f.unfinished() && f.seq == f.loc.First+uint64(f.position) {
		return f.loc.First + uint64(f.asked), true // No other upload has come in between so far.
	}
	last := f.queue[len(f.queue)-1].lastSeq.Load()
	return last + 1, last != 0
}

func (f *fetcher) request(b *batch, seq uint64, count int) error {
	f.tokens++
	b.token, b.unread, b.due = strconv.Itoa(f.tokens), count, count
	b.msgs, b.started = make(chan *nats.Msg, count), time.Now()
	f.mu.Lock()
	f.waiting[b.token] = b
	f.mu.Unlock()
	f.queue = append(f.queue, b)
	f.asked += count

	const headers = 1024
	msg := f.api.DirectGet(f.stream, jsapi.Query{Seq: seq, NextOn: f.subject, Batch: count, MaxBytes: count * (f.loc.ChunkSize + headers)})
	msg.Reply = f.inbox.prefix + b.token
	if err := f.api.Bus.Conn().PublishMsg(msg); err != nil {
		return jsapi.Transient(err)
	}
	return nil
}

// arrive runs on the inbox's goroutine, so the budget returns even while the
// reader pauses. A status in place of a chunk ends the batch.
func (f *fetcher) arrive(token string, msg *nats.Msg) {
	f.mu.Lock()
	defer f.mu.Unlock()
	b := f.waiting[token]
	if b == nil {
		return
	}
	seq := jsapi.Delivered(msg).Seq
	if b.due--; b.due == 0 || seq == 0 {
		delete(f.waiting, token)
		b.lastSeq.Store(seq)
		b.release()
		f.fitReadWindow(time.Since(b.started))
	}
	b.msgs <- msg
}

// forget drops what was asked for. Chunks on their way keep their share of the
// budget until they arrive, as they still weigh on the connection.
func (f *fetcher) forget() {
	for _, b := range f.queue {
		f.ahead.Release(b.ahead)
	}
	f.queue, f.asked = nil, f.position
}

func (f *fetcher) close() {
	f.forget()
	f.inbox.close()
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, b := range f.waiting {
		b.release()
	}
	clear(f.waiting)
	f.inbox = nil
}
