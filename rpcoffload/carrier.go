package rpcoffload

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

// carrierIdle is how long, at least, an unused carrier is kept. Making one for
// each request would cost a small request more than all else in this package.
const carrierIdle = 100 * time.Millisecond

// A carrier is a goroutine that makes one request at a time for a caller, who
// may leave before the reply. It is also the context that nats.go waits under.
type carrier struct {
	context.Context
	timer *time.Timer // the caller's

	start  chan struct{}
	landed chan struct{}
	over   chan struct{} // closed to stop waiting for the reply
	ended  chan struct{}

	msg     nats.Msg
	sending sync.WaitGroup
	sent    bool
	reply   *nats.Msg
	err     error
}

func newCarrier(nc *nats.Conn) *carrier {
	k := &carrier{
		Context: context.Background(), timer: time.NewTimer(time.Hour),
		start: make(chan struct{}, 1), landed: make(chan struct{}, 1), over: make(chan struct{}), ended: make(chan struct{}),
	}
	go func() {
		defer close(k.ended)
		for range k.start {
			k.reply, k.err = nc.RequestMsgWithContext(k, &k.msg)
			k.markSent()
			k.msg = nats.Msg{}
			k.landed <- struct{}{}
		}
	}()
	return k
}

func (k *carrier) send(msg nats.Msg) {
	k.msg, k.sent = msg, false
	k.sending.Add(1)
	k.start <- struct{}{}
}

// retire lets the goroutine end, and waits until it has written its request.
func (k *carrier) retire() {
	close(k.start)
	k.sending.Wait()
}

func (k *carrier) markSent() {
	if !k.sent {
		k.sent = true
		k.sending.Done()
	}
}

// Done is first called when the request is written and the wait begins.
func (k *carrier) Done() <-chan struct{} {
	k.markSent()
	return k.over
}

func (k *carrier) Err() error {
	select {
	case <-k.over:
		return context.Canceled
	default:
		return nil
	}
}

// A carrierPool holds idle carriers, and retires those that stay so.
type carrierPool struct {
	mu       sync.Mutex
	idle     []*carrier // the last was used most recently
	unused   int        // how many of the first have lain there since the last trim
	trimming bool
}

func (p *carrierPool) get(nc *nats.Conn) *carrier {
	p.mu.Lock()
	defer p.mu.Unlock()
	last := len(p.idle) - 1
	if last < 0 {
		return newCarrier(nc)
	}
	k := p.idle[last]
	p.idle[last], p.idle, p.unused = nil, p.idle[:last], min(p.unused, last)
	return k
}

func (p *carrierPool) put(k *carrier) {
	k.timer.Stop()
	k.reply, k.err = nil, nil
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, k)
	if !p.trimming {
		p.trimming = true
		time.AfterFunc(carrierIdle, p.trim)
	}
}

func (p *carrierPool) trim() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, k := range p.idle[:p.unused] {
		k.retire()
	}
	p.idle = slices.Delete(p.idle, 0, p.unused)
	p.unused = len(p.idle)
	if p.trimming = len(p.idle) > 0; p.trimming {
		time.AfterFunc(carrierIdle, p.trim)
	}
}
