package objectstore

import (
	"context"
	"errors"
	"time"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// A Turn makes the put of a request's body count until the request has ended.
// If requests to one subject start to time out, BlobServers then let only as many
// through as are answered in time, and the rest fail early with [ErrOverloaded].
// Package rpcoffload does this for every request with a deadline.
//
// A Turn is a [PutOption] for one put, and is not safe to share.
type Turn struct {
	client  *Client
	subject string
	id      string // "" until a BlobServer has been asked
	stop    func() // ends the heartbeat
}

// NewTurn returns the turn of a request to a subject. The caller must end it.
func (c *Client) NewTurn(subject string) *Turn {
	return &Turn{client: c, subject: subject[:min(len(subject), wire.MaxSubject)]}
}

func (t *Turn) applyPut(o *putOptions) { o.turn = t }

// End says that the request has been answered if err is nil, and otherwise why
// it failed.
func (t *Turn) End(err error) {
	switch {
	case err == nil:
		t.end(wire.TurnAnswered)
	case errors.Is(err, context.DeadlineExceeded):
		t.end(wire.TurnTimedOut)
	default:
		t.end(wire.TurnEnded)
	}
}

// await makes a call to begin with a new ticket, and returns when its turn comes.
func (t *Turn) await(ctx context.Context, req wire.Begin) (wire.Begun, error) {
	t.end(wire.TurnEnded)
	t.id = wire.NewID()
	req.Ticket.ID, req.Ticket.Subject = t.id, t.subject
	if deadline, ok := ctx.Deadline(); ok {
		req.Ticket.Timeout = max(1, time.Until(deadline))
	}
	begun, err := poll[wire.Begun](ctx, t.client.servers, wire.OpBegin, req)
	if errors.Is(err, ErrOverloaded) {
		return begun, bus.Errorf(wire.ErrOverloaded, "%w", alsoUnavailable{err})
	}
	if err == nil && begun.Layout.Turns {
		t.stop = bus.Heartbeat(context.WithoutCancel(ctx), wire.TurnHeartbeat, func(context.Context) bool {
			t.tell(wire.TurnAlive)
			return true
		})
	}
	return begun, err
}

// alsoUnavailable lets code that tries again after ErrUnavailable do so after an overload.
type alsoUnavailable struct{ error }

func (alsoUnavailable) Is(target error) bool { return target == ErrUnavailable }

// uploaded ends the turn of a put that has returned, unless a request goes on.
func (t *Turn) uploaded() {
	if t.subject == "" {
		t.end(wire.TurnEnded)
	} else {
		t.tell(wire.TurnUploaded)
	}
}

func (t *Turn) end(state wire.TurnState) {
	if t.stop != nil {
		t.stop()
	}
	t.tell(state)
	t.id, t.stop = "", nil
}

func (t *Turn) tell(state wire.TurnState) {
	if b := t.client.bus; t.id != "" {
		_ = bus.Publish(b, b.Subject("call", wire.OpBegin, wire.TurnsToken), wire.TurnNews{ID: t.id, State: state})
	}
}
