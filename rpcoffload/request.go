package rpcoffload

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/nats-io/nats.go"
)

// Request is [nats.Conn.Request] for any size, both ways. The timeout covers
// storing the request and loading the reply; [nats.ErrTimeout] reports it.
func (c *Client) Request(subject string, data []byte, timeout time.Duration, opts ...CallOption) (*Msg, error) {
	return c.requestWithin(timeout, outgoing{subject: subject, data: data}, opts)
}

// RequestMsg is [Client.Request] with headers. It does not change msg.
func (c *Client) RequestMsg(msg *nats.Msg, timeout time.Duration, opts ...CallOption) (*Msg, error) {
	if msg == nil {
		return nil, nats.ErrInvalidMsg
	}
	return c.requestWithin(timeout, outgoingOf(msg), opts)
}

// RequestWithContext is [nats.Conn.RequestWithContext] for any size, both ways.
// If the responder cannot receive the request or store its reply, the error
// matches [ErrRemote] and the cause. However it ends, both bodies are freed.
func (c *Client) RequestWithContext(ctx context.Context, subject string, data []byte, opts ...CallOption) (*Msg, error) {
	return c.request(ctx, outgoing{subject: subject, data: data}, opts)
}

// RequestMsgWithContext is [Client.RequestWithContext] with headers. It does
// not change msg.
func (c *Client) RequestMsgWithContext(ctx context.Context, msg *nats.Msg, opts ...CallOption) (*Msg, error) {
	if msg == nil {
		return nil, nats.ErrInvalidMsg
	}
	return c.request(ctx, outgoingOf(msg), opts)
}

// RequestFrom is [Client.RequestMsgWithContext] with the body read from a
// reader, in bounded memory. Add [Streaming] to read the reply the same way.
func (c *Client) RequestFrom(ctx context.Context, msg *nats.Msg, body io.Reader, opts ...CallOption) (*Msg, error) {
	o, err := outgoingFrom(msg, body)
	if err != nil {
		return nil, err
	}
	return c.request(ctx, o, opts)
}

// requestWithin makes a context only for a transfer, to keep small requests cheap.
func (c *Client) requestWithin(timeout time.Duration, o outgoing, opts []CallOption) (reply *Msg, err error) {
	deadline := time.Now().Add(timeout)
	var raw *nats.Msg
	if c.small(o, opts) {
		if raw, err = c.roundTrip(context.Background(), max(timeout, 1), o.asItIs()); err != nil {
			return nil, err
		}
		if plain(raw.Header, raw.Data) {
			return c.defaults.take(context.Background(), raw)
		}
	}

	ctx, cancel := context.WithDeadline(context.Background(), deadline)
	defer cancel()
	if raw != nil {
		reply, err = c.takeReply(ctx, raw, packed{}, nil)
	} else {
		reply, err = c.request(ctx, o, opts)
	}
	switch {
	case err == context.DeadlineExceeded: //nolint:errorlint // A bare time-out stays bare, for callers who compare with ==.
		return nil, nats.ErrTimeout
	case errors.Is(err, context.DeadlineExceeded):
		return nil, fmt.Errorf("%w: %w", nats.ErrTimeout, err)
	}
	return reply, err
}

func (c *Client) request(ctx context.Context, o outgoing, opts []CallOption) (*Msg, error) {
	if ctx == nil {
		return nil, nats.ErrInvalidContext
	}
	var p packed
	msg := o.asItIs()
	if ctx.Err() != nil || !c.small(o, opts) {
		var err error
		if p, err = c.packRequest(ctx, c.defaults.forOne(opts), o); err != nil {
			return nil, err
		}
		msg = *p.msg
	}
	raw, err := c.roundTrip(ctx, 0, msg)
	if err != nil {
		c.abandon(p)
		return nil, err
	}
	return c.takeReply(ctx, raw, p, opts)
}

// takeReply receives the reply to request. The request's body is the responder's
// to free, as it may still be reading, unless it has failed: then it may not
// even have understood the reference.
func (c *Client) takeReply(ctx context.Context, raw *nats.Msg, request packed, opts []CallOption) (*Msg, error) {
	reply, err := c.defaults.derive(opts).take(ctx, raw)
	if errors.Is(err, ErrRemote) {
		c.abandon(request)
	}
	return reply, withContextErr(ctx, err)
}

// small reports whether a call has nothing to do but pass o to nats.go.
func (c *Client) small(o outgoing, opts []CallOption) bool {
	return len(opts) == 0 && o.reader == nil && c.untouched(&c.defaults.settings, o.header, o.data)
}

func (c *Client) packRequest(ctx context.Context, s *settings, o outgoing) (packed, error) {
	if deadline, ok := ctx.Deadline(); ok && s.ttl == 0 {
		s.ttl = max(defaultTTL, time.Until(deadline))
	}
	o.reply = ""
	p, err := c.pack(ctx, s, o)
	return p, withContextErr(ctx, err)
}

// withContextErr makes a transfer that ctx cut short match ctx's error, whatever
// the store was struggling with at the time.
func withContextErr(ctx context.Context, err error) error {
	if err == nil || ctx.Err() == nil || errors.Is(err, ctx.Err()) {
		return err
	}
	return fmt.Errorf("%w: %w", ctx.Err(), err)
}
