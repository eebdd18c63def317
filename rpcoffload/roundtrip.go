package rpcoffload

import (
	"context"
	"slices"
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

// workerIdle is how long a goroutine waits for another request to make. Starting
// one for each would cost a small request more than all else in this package.
const workerIdle = 100 * time.Millisecond

// An exchange is one request and its reply. It is used again unless its caller
// left before the reply.
type exchange struct {
	ctx    context.Context
	cancel context.CancelFunc
	timer  *time.Timer   // the caller's
	done   chan struct{} // receives once reply and err are set

	request nats.Msg // a copy, as a caller that has left may reuse its bytes
	reply   *nats.Msg
	err     error
}

var exchanges = sync.Pool{New: func() any {
	x := &exchange{timer: time.NewTimer(time.Hour), done: make(chan struct{}, 1)}
	x.ctx, x.cancel = context.WithCancel(context.Background())
	return x
}}

// roundTrip is nc.RequestMsgWithContext, except that a late reply is freed. A
// timeout, unless it is zero, ends it with nats.ErrTimeout.
//
// An inbox of our own could catch late replies too, but nc.Drain would close it
// under the handlers that are still making requests. Only the inbox of nats.go
// stays open, and only a blocked call listens on it, so a worker makes the call.
func (q *requester) roundTrip(ctx context.Context, timeout time.Duration, msg nats.Msg) (*nats.Msg, error) {
	x := exchanges.Get().(*exchange)
	x.request = nats.Msg{Subject: msg.Subject, Data: append(x.request.Data[:0], msg.Data...)}
	if len(msg.Header) > 0 {
		x.request.Header = make(nats.Header, len(msg.Header))
		for name, values := range msg.Header {
			x.request.Header[name] = slices.Clone(values)
		}
	}
	var expired <-chan time.Time
	if timeout > 0 {
		x.timer.Reset(timeout)
		expired = x.timer.C
	}
	select {
	case q.idleWorkers <- x:
	default:
		go q.makeRequests(x)
	}
	err := nats.ErrTimeout
	select {
	case <-x.done:
		reply, err := x.reply, x.err
		x.timer.Stop()
		x.reply = nil
		exchanges.Put(x)
		return reply, err
	case <-expired:
	case <-ctx.Done():
		err = ctx.Err()
	}
	ended := make(chan struct{})
	go func() {
		<-x.done
		q.defaults.discard(x.reply)
		close(ended)
	}()
	q.linger(ended, x.cancel)
	return nil, err
}

// makeRequests is a worker. It ends when it has been idle for a while.
func (q *requester) makeRequests(x *exchange) {
	idle := time.NewTimer(workerIdle)
	for {
		x.reply, x.err = q.nc.RequestMsgWithContext(x.ctx, &x.request)
		x.done <- struct{}{}
		idle.Reset(workerIdle)
		select {
		case x = <-q.idleWorkers:
		case <-idle.C:
			return
		}
	}
}

// linger calls stop once done is closed or lateWindow has passed, or right away
// if too many requests linger already.
func (q *requester) linger(done <-chan struct{}, stop func()) {
	select {
	case q.lingering <- struct{}{}:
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
		<-q.lingering
	}()
}
