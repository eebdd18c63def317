package rpcoffload

import (
	"context"
	"fmt"

	"github.com/blobbus/blobbus/bus"
)

// Call sends req as msgpack and decodes the reply, both of any size. An error
// that a [Handle] function returned matches [ErrRemote].
func Call[Resp any](ctx context.Context, c *Client, subject string, req any, opts ...CallOption) (Resp, error) {
	var resp Resp
	data, err := bus.Marshal(req)
	if err != nil {
		return resp, err
	}
	reply, err := c.RequestWithContext(ctx, subject, data, opts...)
	if err != nil {
		return resp, err
	}
	defer func() { _ = reply.Ack() }()
	err = decode(ctx, reply, &resp)
	return resp, err
}

// Handle returns a handler that answers a [Call] with fn's result or its error.
// To let the caller branch on an error, make it a [bus.Error]. The context ends
// once the reply has been sent.
func Handle[Req, Resp any](fn func(context.Context, Req) (Resp, error)) MsgHandler {
	run := func(ctx context.Context, m *Msg) ([]byte, error) {
		var req Req
		if err := decode(ctx, m, &req); err != nil {
			return nil, err
		}
		resp, err := fn(ctx, req)
		if err != nil {
			return nil, err
		}
		return bus.Marshal(resp)
	}
	return func(m *Msg) {
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		switch data, err := run(ctx, m); {
		case m.Reply != "" && err == nil:
			_ = m.Respond(data) // It reports its own failure.
		case m.Reply != "":
			_ = m.RespondError(err)
		case err != nil && m.receiver != nil:
			m.receiver.report(m, err)
		}
	}
}

func decode(ctx context.Context, m *Msg, v any) error {
	if err := m.Load(ctx); err != nil {
		return err
	}
	if err := bus.Unmarshal(m.Data, v); err != nil {
		return fmt.Errorf("decoding the message on %s: %w", m.Subject, err)
	}
	return nil
}
