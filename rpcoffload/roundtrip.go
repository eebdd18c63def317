package rpcoffload

import (
	"context"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

// A reply that comes after its requester has left may refer to a blob, and
// nobody else will free that before its TTL. So a request goes on listening for
// lateWindow, and at most maxLingering do at once.
const (
	lateWindow   = defaultTTL
	maxLingering = 1024
)

// roundTrip is nc.RequestMsgWithContext, except that a late reply is freed.
//
// An inbox of our own could catch late replies too, but nc.Drain would close it
// under the handlers that are still making requests. Only the inbox of nats.go
// stays open, and only a blocked call listens on it: hence the goroutine.
func (c *Client) roundTrip(ctx context.Context, msg *nats.Msg) (*nats.Msg, error) {
	f := &flight{Context: context.Background(), over: make(chan struct{}), landed: make(chan struct{})}
	f.sending.Add(1)
	go func() {
		f.reply, f.err = c.nc.RequestMsgWithContext(f, msg)
		f.markSent()
		close(f.landed)
	}()
	select {
	case <-f.landed:
		return f.reply, f.err
	case <-ctx.Done():
	}
	f.sending.Wait() // The caller may reuse msg's bytes as soon as we return.
	c.linger(f.landed, func() {
		close(f.over)
		<-f.landed
		c.defaults.discard(f.reply)
	})
	return nil, ctx.Err()
}

// A flight is one request under way, and the context that nats.go waits under.
type flight struct {
	context.Context
	over chan struct{}

	sending sync.WaitGroup
	sent    sync.Once

	landed chan struct{}
	reply  *nats.Msg
	err    error
}

// Done is first called when the request is written and the wait begins.
func (f *flight) Done() <-chan struct{} {
	f.markSent()
	return f.over
}

func (f *flight) markSent() { f.sent.Do(f.sending.Done) }

func (f *flight) Err() error {
	select {
	case <-f.over:
		return context.Canceled
	default:
		return nil
	}
}

// linger calls stop once done is closed or lateWindow has passed, or right away
// if too many requests linger already.
func (c *Client) linger(done <-chan struct{}, stop func()) {
	select {
	case c.lingering <- struct{}{}:
	default:
		stop()
		return
	}
	go func() {
		select {
		case <-done:
		case <-time.After(lateWindow):
		}
		stop()
		<-c.lingering
	}()
}
