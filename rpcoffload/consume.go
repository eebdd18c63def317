package rpcoffload

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	// maxBacklog bounds the messages that a consumer looks ahead to.
	maxBacklog = 1 << 14

	// detachTimeout is how long a message that is ready waits for its stream to
	// answer a progress report.
	detachTimeout = 2 * time.Second
)

// A consumption is a running Consume. It calls the handler from the stock
// callback, except while it looks ahead (see [delay]): then the callback fills a
// backlog and a worker empties it.
type consumption struct {
	loader  *loader
	handler jetstream.MessageHandler
	open    func(callback jetstream.MessageHandler, delivered int) (jetstream.ConsumeContext, error)

	// pulls is false for a push consumer, which need not stop to look ahead:
	// its MaxAckPending does that.
	pulls bool

	ctx    context.Context // ends at Stop
	cancel context.CancelFunc
	closed chan struct{}

	delay delay // the callback's own

	mu        sync.Mutex
	stock     jetstream.ConsumeContext
	ended     <-chan struct{}    // stock's
	backlog   chan jetstream.Msg // nil unless looking ahead
	queued    int                // in the backlog, or about to be
	delivered int
	running   int // stock contexts and workers
	ending    bool
}

func consume(l *loader, handler jetstream.MessageHandler, pulls bool, open func(jetstream.MessageHandler, int) (jetstream.ConsumeContext, error)) (jetstream.ConsumeContext, error) {
	if handler == nil {
		return nil, jetstream.ErrHandlerRequired
	}
	l.unattended = true
	c := &consumption{loader: l, handler: handler, open: open, pulls: pulls, closed: make(chan struct{}), delay: delay{extender: l.extender}}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.start(); err != nil {
		c.cancel()
		return nil, err
	}
	return c, nil
}

// start opens a stock context. The caller holds mu.
func (c *consumption) start() error {
	stock, err := c.open(c.receive, c.delivered)
	if err != nil {
		return err
	}
	c.stock = stock
	if c.loader.extender == nil {
		return nil // It never looks ahead, so it is closed when stock is.
	}
	ended := stock.Closed()
	c.ended = ended
	c.running++
	go func() {
		<-ended
		c.finished()
	}()
	return nil
}

func (c *consumption) finished() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.running--; c.running == 0 {
		close(c.closed)
	}
}

// receive is the stock callback.
func (c *consumption) receive(raw jetstream.Msg) {
	if c.enqueue(raw) {
		return
	}
	if plainDelivery(raw) && !c.delay.matters() {
		c.handler(raw)
		return
	}
	job := c.loader.start(c.ctx, raw)
	if c.delay.await(job); c.delay.matters() {
		c.delay.spent = 0
		if c.lookAhead(raw, job) {
			return
		}
	}
	start := time.Now()
	c.deliver(job)
	c.delay.spent += time.Since(start)
}

func (c *consumption) deliver(job *loading) {
	if msg, err := job.wait(); err == nil && c.ctx.Err() == nil {
		c.handler(msg)
	}
}

// enqueue puts raw in the backlog, if there is one.
func (c *consumption) enqueue(raw jetstream.Msg) bool {
	c.mu.Lock()
	c.delivered++
	backlog := c.backlog
	if backlog != nil {
		c.queued++
	}
	c.mu.Unlock()
	if backlog != nil {
		c.loader.extender.keep(raw)
		select {
		case backlog <- raw:
		case <-c.ctx.Done():
		}
	}
	return backlog != nil
}

// lookAhead leaves job, and whatever follows it, to a worker. If it cannot, the
// caller carries on, and the messages behind job may be delivered twice. That is
// reported, unless the connection is on its way down.
func (c *consumption) lookAhead(raw jetstream.Msg, job *loading) bool {
	nc := c.loader.client.nc
	proceed, err := startDrainable(nc, raw, job.done, func() { c.work(job) })
	if err != nil {
		if !nc.IsDraining() && !nc.IsClosed() {
			c.loader.report(c.loader.unpackDelivery(raw), fmt.Errorf("the messages that wait behind a large one on %s may be redelivered: %w", raw.Subject(), err))
		}
		return false
	}
	defer proceed()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.backlog = make(chan jetstream.Msg, maxBacklog)
	c.running++
	if c.pulls {
		c.stock.Drain()
	}
	return true
}

// startDrainable readies work to run so that nc.Drain waits for it, once proceed
// is called. It gives up if that has taken detachTimeout and ready is closed.
//
// nc.Drain waits for the callbacks of subscriptions and for nothing else, so work
// runs as one. The stream's answer to a progress report on raw sets it off, which
// needs no permission that a consumer lacks.
func startDrainable(nc *nats.Conn, raw jetstream.Msg, ready <-chan struct{}, work func()) (proceed func(), err error) {
	started, verdict := make(chan struct{}, 1), make(chan bool, 1)
	sub, err := nc.Subscribe(nc.NewInbox(), func(m *nats.Msg) {
		started <- struct{}{}
		if <-verdict {
			work()
		}
		_ = m.Sub.Unsubscribe()
	})
	if err != nil {
		return nil, err
	}
	_ = nc.PublishRequest(raw.Reply(), sub.Subject, []byte("+WPI")) // A failure shows as no answer.
	select {
	case <-started:
	case <-time.After(detachTimeout):
		select {
		case <-started:
		case <-ready:
			verdict <- false
			_ = sub.Unsubscribe()
			return nil, errors.New("the stream does not answer a progress report: check that it is up, and that this user may publish to $JS.ACK.>")
		}
	}
	return func() { verdict <- true }, nil
}

// work delivers first and then the backlog.
func (c *consumption) work(first *loading) {
	defer c.finished()
	c.mu.Lock()
	backlog, ended := c.backlog, c.ended
	c.mu.Unlock()

	c.deliver(first)
	for !c.caughtUp(ended == nil) {
		select {
		case raw := <-backlog:
			job := c.loader.start(c.ctx, raw)
			c.loader.extender.release(raw)
			c.deliver(job)
			c.mu.Lock()
			c.queued--
			c.mu.Unlock()
		case <-ended:
			ended = nil
		case <-c.ctx.Done():
			c.loader.extender.forget()
			return
		}
	}
}

// caughtUp goes back to the stock callback if the backlog is done.
func (c *consumption) caughtUp(stockEnded bool) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.queued > 0 || c.pulls && !stockEnded {
		return false
	}
	c.backlog = nil
	if c.pulls && !c.ending {
		// This fails when the connection is closing or StopAfter is reached,
		// and either is the end.
		_ = c.start()
	}
	return true
}

func (c *consumption) end() jetstream.ConsumeContext {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ending = true
	return c.stock
}

func (c *consumption) Stop() {
	c.cancel()
	c.end().Stop()
}

func (c *consumption) Drain() { c.end().Drain() }

func (c *consumption) Closed() <-chan struct{} {
	if c.loader.extender == nil {
		return c.stock.Closed()
	}
	return c.closed
}
