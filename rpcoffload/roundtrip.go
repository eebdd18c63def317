package rpcoffload

import (
	"context"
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

// roundTrip is nc.RequestMsgWithContext, except that a late reply is freed. A
// timeout, unless it is zero, ends it with nats.ErrTimeout.
//
// An inbox of our own could catch late replies too, but nc.Drain would close it
// under the handlers that are still making requests. Only the inbox of nats.go
// stays open, and only a blocked call listens on it: hence the carrier.
func (c *Client) roundTrip(ctx context.Context, timeout time.Duration, msg nats.Msg) (*nats.Msg, error) {
	k := c.carriers.get(c.nc)
	var expired <-chan time.Time
	if timeout > 0 {
		k.timer.Reset(timeout)
		expired = k.timer.C
	}
	k.send(msg)
	err := nats.ErrTimeout
	select {
	case <-k.landed:
		reply, err := k.reply, k.err
		c.carriers.put(k)
		return reply, err
	case <-expired:
	case <-ctx.Done():
		err = ctx.Err()
	}
	k.retire() // The caller may reuse msg's bytes as soon as we return.
	c.linger(k.ended, func() {
		close(k.over)
		<-k.ended
		c.defaults.discard(k.reply)
	})
	return nil, err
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
