package bus

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"
)

// Call sends req and waits for one answer until ctx ends. It does not retry.
// An error that the handler returned comes back as an [*Error].
func Call[Resp any](ctx context.Context, b *Bus, subject string, req any) (resp Resp, err error) {
	data, err := b.seal(req)
	if err != nil {
		return resp, err
	}
	reply, err := b.Request(ctx, &nats.Msg{Subject: subject, Data: data})
	if err != nil {
		return resp, err
	}
	return open[Resp](reply.Data)
}

// Request is [nats.Conn.RequestMsgWithContext] with this package's errors:
// ErrNoResponders, ErrTimeout, and ErrDenied as soon as NATS refuses it.
func (b *Bus) Request(ctx context.Context, msg *nats.Msg) (*nats.Msg, error) {
	ctx, stop := b.Guard(ctx, msg.Subject)
	defer stop()
	reply, err := b.nc.RequestMsgWithContext(ctx, msg)
	if err != nil {
		return nil, explain(ctx, msg.Subject, err)
	}
	return reply, nil
}

func explain(ctx context.Context, subject string, err error) error {
	switch cause := context.Cause(ctx); {
	case errors.Is(cause, ErrDenied):
		return cause
	case errors.Is(err, nats.ErrNoResponders):
		return Errorf(ErrNoResponders, "nobody listens on %s", subject)
	case errors.Is(err, context.DeadlineExceeded):
		return Errorf(ErrTimeout, "no answer on %s: %w", subject, err)
	}
	return fmt.Errorf("request on %s: %w", subject, err)
}

// gatherBacklog bounds the answers that wait for Gather's callback.
const gatherBacklog = 4096

// Gather sends req to every listener and passes each answer to each, until it
// returns false or ctx ends; neither is an error.
func Gather[Resp any](ctx context.Context, b *Bus, subject string, req any, each func(Resp, error) (more bool)) error {
	data, err := b.seal(req)
	if err != nil {
		return err
	}
	ctx, stop := b.Guard(ctx, subject)
	defer stop()
	answers := make(chan *nats.Msg, gatherBacklog)
	sub, err := b.nc.ChanSubscribe(b.nc.NewInbox(), answers)
	if err != nil {
		return explain(ctx, subject, err)
	}
	defer func() { _ = sub.Unsubscribe() }()
	if err := b.nc.PublishRequest(subject, sub.Subject, data); err != nil {
		return explain(ctx, subject, err)
	}
	for {
		select {
		case <-ctx.Done():
			if cause := context.Cause(ctx); errors.Is(cause, ErrDenied) {
				return cause
			}
			return nil
		case m := <-answers:
			if len(m.Data) == 0 && m.Header.Get("Status") == "503" {
				return explain(ctx, subject, nats.ErrNoResponders)
			}
			if !each(open[Resp](m.Data)) {
				return nil
			}
		}
	}
}

// Handle answers calls on subject with fn, at most limit at once. Handlers
// that share a non-empty queue share the calls. A call that was published with
// no reply subject is handled and not answered.
func Handle[Req, Resp any](b *Bus, subject, queue string, limit int, fn func(context.Context, Req) (Resp, error)) (*Subscription, error) {
	answer := func(ctx context.Context, data []byte) ([]byte, error) {
		req, err := open[Req](data)
		if err != nil {
			return nil, err
		}
		resp, err := fn(ctx, req)
		if err != nil {
			return nil, err
		}
		return b.seal(resp)
	}
	s := newSubscription(limit)
	return s.start(b, subject, queue, func(m *nats.Msg) {
		s.spawn(func() {
			data, err := answer(s.ctx, m.Data)
			if err != nil {
				data, _ = sealError(err) // Strings always encode.
			}
			if m.Reply != "" {
				_ = m.Respond(data) // A caller who hears nothing asks again.
			}
		})
	})
}
