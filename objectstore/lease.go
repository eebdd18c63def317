package objectstore

import (
	"context"
	"time"

	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// A Lease keeps any number of holds (see [WithLease]) with one renewal, and
// drops them all if its owner dies. It is safe to share.
type Lease struct {
	c   *Client
	id  string
	ttl time.Duration
}

// NewLease takes a lease that lapses ttl after its last renewal.
func (c *Client) NewLease(ctx context.Context, ttl time.Duration) (*Lease, error) {
	l := &Lease{c: c, id: wire.NewID(), ttl: ttl}
	if err := c.servers.tell(ctx, wire.OpLease, wire.Lease{ID: l.id, TTL: ttl, Create: true}); err != nil {
		return nil, err
	}
	return l, nil
}

// ID returns the name by which holds and manifests know the lease.
func (l *Lease) ID() string { return l.id }

// Renew starts the lease's time afresh. Once it has lapsed the error is
// ErrNotFound: take a new one, and hold again.
func (l *Lease) Renew(ctx context.Context) error {
	return l.c.servers.tell(ctx, wire.OpLease, wire.Lease{ID: l.id, TTL: l.ttl})
}

// End drops the lease and its holds now, unless a manifest lists it.
func (l *Lease) End(ctx context.Context) error {
	return l.c.servers.tell(ctx, wire.OpLease, wire.Lease{ID: l.id})
}
