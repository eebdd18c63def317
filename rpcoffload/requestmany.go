package rpcoffload

import (
	"context"
	"iter"

	"github.com/nats-io/nats.go"
)

// RequestMany sends one request and yields every reply, until ctx ends or the
// loop does. A reply that failed is yielded as an error and the rest follow;
// with nobody listening, the only result is [nats.ErrNoResponders].
//
// The request's body stays until the loop ends, for however many responders
// there are, or until as many as [WithReceivers] names have acknowledged it.
func (c *Client) RequestMany(ctx context.Context, msg *nats.Msg, opts ...CallOption) iter.Seq2[*Msg, error] {
	return func(yield func(*Msg, error) bool) {
		if err := c.requestMany(ctx, msg, opts, yield); err != nil {
			yield(nil, err)
		}
	}
}

func (c *Client) requestMany(ctx context.Context, msg *nats.Msg, opts []CallOption, yield func(*Msg, error) bool) error {
	if msg == nil {
		return nats.ErrInvalidMsg
	}
	p, err := c.packRequest(ctx, c.defaults.forOne(append([]CallOption{WithReceivers(0)}, opts...)), outgoingOf(msg))
	if err != nil {
		return err
	}
	defer c.abandon(p)

	r := c.defaults.derive(opts)
	replies, left, closed := make(chan *nats.Msg), make(chan struct{}), make(chan struct{})
	sub, err := c.nc.Subscribe(c.nc.NewInbox(), func(raw *nats.Msg) {
		select {
		case replies <- raw:
		case <-left:
			r.discard(raw)
		}
	})
	if err != nil {
		return err
	}
	sub.SetClosedHandler(func(string) { close(closed) })
	defer func() {
		close(left)
		c.linger(closed, func() { _ = sub.Drain() })
	}()

	p.msg.Reply = sub.Subject
	if err := c.nc.PublishMsg(p.msg); err != nil {
		return err
	}
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-closed:
			return nats.ErrConnectionClosed
		case raw := <-replies:
			if noResponders(raw.Header, raw.Data) {
				return nats.ErrNoResponders
			}
			reply, err := r.take(ctx, raw)
			if !yield(reply, withContextErr(ctx, err)) {
				return nil
			}
		}
	}
}

// noResponders recognises the server's answer to a request that nobody got.
func noResponders(h nats.Header, data []byte) bool {
	return len(data) == 0 && h.Get("Status") == "503"
}
