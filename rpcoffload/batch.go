package rpcoffload

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// batchBudget bounds the bytes of a batch's bodies that are loaded and not yet
// read, though one body is always admitted.
const batchBudget = 64 << 20

var errBatchAbandoned = errors.New("the batch was left unread for longer than its AckWait: the rest of it will be delivered again")

// A batch is a stock batch with its bodies put back, by one goroutine that ends
// soon after the stock batch does.
type batch struct {
	loader *loader
	stock  jetstream.MessageBatch
	out    chan jetstream.Msg

	in      <-chan jetstream.Msg // nil once the stock batch has ended
	waiting []jetstream.Msg      // arrived while a body was loading, and kept
	sent    []jetstream.Msg      // the stock form of everything put in out
	sizes   []int                // of their loaded bodies
	kept    int                  // how many of sent the extender has

	mu       sync.Mutex
	failures []error
}

func newBatch(l *loader, stock jetstream.MessageBatch) *batch {
	in := stock.Messages()
	b := &batch{loader: l, stock: stock, in: in, out: make(chan jetstream.Msg, max(cap(in), 1))}
	go b.run()
	return b
}

func (b *batch) Messages() <-chan jetstream.Msg { return b.out }

// Error returns the stock batch's error, and those of the messages left out.
func (b *batch) Error() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.failures) == 0 {
		return b.stock.Error()
	}
	return errors.Join(append([]error{b.stock.Error()}, b.failures...)...)
}

func (b *batch) fail(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.failures = append(b.failures, err)
}

func (b *batch) run() {
	defer close(b.out)
	for {
		raw, ok := b.next()
		switch {
		case !ok:
			return
		case plainDelivery(raw):
			b.send(raw, raw, 0)
		case !b.load(raw):
			b.fail(errBatchAbandoned)
			b.loader.extender.forget()
			return
		}
	}
}

func (b *batch) next() (jetstream.Msg, bool) {
	if len(b.waiting) > 0 {
		raw := b.waiting[0]
		b.waiting = b.waiting[1:]
		b.loader.extender.release(raw)
		return raw, true
	}
	for _, raw := range b.sent[:b.kept] {
		b.loader.extender.release(raw)
	}
	b.kept = 0
	if b.in == nil {
		return nil, false
	}
	raw, ok := <-b.in
	return raw, ok
}

func (b *batch) send(raw, msg jetstream.Msg, size int) {
	b.sent, b.sizes = append(b.sent, raw), append(b.sizes, size)
	b.out <- msg
}

// load sends raw with its body, and reports false if the reader has left.
func (b *batch) load(raw jetstream.Msg) bool {
	// A reader who collects the batch before acknowledging any of it makes the
	// earlier messages wait for this body too.
	for ; b.kept < len(b.sent); b.kept++ {
		b.loader.extender.keep(b.sent[b.kept])
	}
	b.loader.extender.keep(raw)
	defer b.loader.extender.release(raw)
	if !b.awaitRoom() {
		return false
	}
	job := b.loader.start(context.Background(), raw)
	b.collectUntil(job.done, nil)
	if job.err != nil {
		b.fail(job.err)
	} else {
		b.send(raw, job.msg, len(job.msg.Data()))
	}
	return true
}

func (b *batch) awaitRoom() bool {
	for start := time.Now(); ; b.collectUntil(nil, time.After(5*time.Millisecond)) {
		unread := 0
		for _, size := range b.sizes[len(b.sizes)-len(b.out):] {
			unread += size
		}
		if unread < batchBudget {
			return true
		}
		if e := b.loader.extender; b.loader.client.nc.IsClosed() || e != nil && time.Since(start) > 2*e.ackWait {
			return false
		}
	}
}

// collectUntil gives arriving messages to the extender until either channel is ready.
func (b *batch) collectUntil(done <-chan struct{}, timeout <-chan time.Time) {
	for {
		select {
		case raw, ok := <-b.in:
			if !ok {
				b.in = nil
				continue
			}
			b.loader.extender.keep(raw)
			b.waiting = append(b.waiting, raw)
		case <-done:
			return
		case <-timeout:
			return
		}
	}
}
