package rpcoffload

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// An iterator is a running Messages. It passes Next to the stock iterator,
// except after looking ahead (see [delay]): then it serves its backlog first,
// and opens a new stock iterator when that is done.
type iterator struct {
	loader *loader
	open   func(delivered int) (jetstream.MessagesContext, error)

	ctx    context.Context // ends at Stop
	cancel context.CancelFunc

	turn      sync.Mutex // held through Next, for the fields below
	delay     delay
	handedAt  time.Time // when the last message was returned, if it was offloaded
	backlog   []jetstream.Msg
	paused    bool
	failure   error // what ended the stock iterator while looking ahead
	delivered int

	mu     sync.Mutex
	stock  jetstream.MessagesContext
	ending bool
}

func iterate(l *loader, open func(int) (jetstream.MessagesContext, error)) (jetstream.MessagesContext, error) {
	stock, err := open(0)
	if err != nil {
		return nil, err
	}
	it := &iterator{loader: l, open: open, stock: stock, delay: delay{extender: l.extender}}
	it.ctx, it.cancel = context.WithCancel(context.Background())
	return it, nil
}

// Next applies its options to the wait for a message, and not to the body.
func (it *iterator) Next(opts ...jetstream.NextOpt) (jetstream.Msg, error) {
	it.turn.Lock()
	defer it.turn.Unlock()
	if !it.handedAt.IsZero() {
		it.delay.spent += time.Since(it.handedAt)
		it.handedAt = time.Time{}
	}
	raw, err := it.take(opts)
	if err != nil || plainDelivery(raw) && !it.delay.matters() {
		return raw, err
	}
	job := it.loader.start(it.ctx, raw)
	if it.delay.await(job); it.delay.matters() && !it.paused {
		it.loader.extender.keep(raw)
		it.lookAhead()
		it.loader.extender.release(raw)
	}
	msg, err := job.wait()
	it.handedAt = time.Now()
	return msg, err
}

func (it *iterator) take(opts []jetstream.NextOpt) (jetstream.Msg, error) {
	if len(it.backlog) > 0 && it.ctx.Err() == nil {
		raw := it.backlog[0]
		it.backlog[0], it.backlog = nil, it.backlog[1:]
		it.loader.extender.release(raw)
		return raw, nil
	}
	if it.paused {
		if err := it.resume(); err != nil {
			return nil, err
		}
	}
	raw, err := it.stock.Next(opts...)
	if err == nil {
		it.delivered++
	}
	return raw, err
}

// lookAhead moves what the stock iterator has buffered to the backlog. A drained
// iterator pulls no more, so its own limits bound that.
func (it *iterator) lookAhead() {
	it.paused = true
	it.stock.Drain()
	for {
		raw, err := it.stock.Next()
		switch {
		case err == nil:
			it.delivered++
			it.loader.extender.keep(raw)
			it.backlog = append(it.backlog, raw)
		case errors.Is(err, jetstream.ErrMsgIteratorClosed):
			return
		case !errors.Is(err, jetstream.ErrNoHeartbeat):
			it.failure = err
			return
		}
	}
}

func (it *iterator) resume() error {
	it.mu.Lock()
	defer it.mu.Unlock()
	if err := it.failure; err != nil {
		it.failure, it.ending = nil, true
		return err
	}
	if it.ending {
		return jetstream.ErrMsgIteratorClosed
	}
	stock, err := it.open(it.delivered)
	if err != nil {
		if !errors.Is(err, jetstream.ErrMsgIteratorClosed) {
			err = errors.Join(jetstream.ErrMsgIteratorClosed, err)
		}
		return err
	}
	it.stock, it.paused, it.delay.spent = stock, false, 0
	return nil
}

func (it *iterator) end() jetstream.MessagesContext {
	it.mu.Lock()
	defer it.mu.Unlock()
	it.ending = true
	return it.stock
}

func (it *iterator) Stop() {
	it.cancel()
	it.end().Stop()
	it.loader.extender.forget()
}

func (it *iterator) Drain() { it.end().Drain() }
