package rpcoffload

import (
	"context"
	"fmt"

	"github.com/nats-io/nats.go"

	"github.com/blobbus/blobbus/bus"
)

// Call sends req as msgpack and decodes the reply, both of any size. An error
// that a [Handle] function returned matches [ErrRemote].
func Call[Resp any](ctx context.Context, c *Client, subject string, req any, opts ...CallOption) (Resp, error) {
	resp, _, err := CallMsg[Resp](ctx, c, &nats.Msg{Subject: subject}, req, opts...)
	return resp, err
}

// CallMsg is [Call] with headers, both ways. It sends req with msg's subject and
// headers, and does not change msg.
func CallMsg[Resp any](ctx context.Context, c *Client, msg *nats.Msg, req any, opts ...CallOption) (resp Resp, header nats.Header, err error) {
	if msg == nil || len(msg.Data) > 0 {
		return resp, nil, invalid("CallMsg needs a message with a subject and no Data: the request is its body")
	}
	data, err := bus.Marshal(req)
	if err != nil {
		return resp, nil, err
	}
	reply, err := c.requester.request(ctx, outgoing{subject: msg.Subject, header: msg.Header, data: data}, opts)
	if err != nil {
		return resp, nil, err
	}
	defer func() { _ = reply.Ack() }()
	err = decode(ctx, reply, &resp)
	return resp, reply.Header, err
}

// typedHeaders are those of the call that a [Handle] function is answering.
type typedHeaders struct{ request, reply nats.Header }

type typedHeadersKey struct{}

func headersOf(ctx context.Context) typedHeaders {
	if h, ok := ctx.Value(typedHeadersKey{}).(typedHeaders); ok {
		return h
	}
	return typedHeaders{reply: nats.Header{}}
}

// RequestHeader returns the request's headers, given the context of a [Handle]
// function. With any other context it returns none.
func RequestHeader(ctx context.Context) nats.Header { return headersOf(ctx).request }

// ReplyHeader returns the headers that a [Handle] function's result will be sent
// with, for that function to set. An error is sent without them.
func ReplyHeader(ctx context.Context) nats.Header { return headersOf(ctx).reply }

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
		headers := typedHeaders{m.Header, nats.Header{}}
		ctx, cancel := context.WithCancel(context.WithValue(m.Context(), typedHeadersKey{}, headers))
		defer cancel()
		switch data, err := run(ctx, m); {
		case m.Reply != "" && err == nil:
			_ = m.RespondMsg(&nats.Msg{Header: headers.reply, Data: data}) // It reports its own failure.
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
