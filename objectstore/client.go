// Package objectstore is the BlobClient: it puts blobs into JetStream object
// stores and reads them back, and asks a BlobServer (package server) to keep
// them for as long as someone holds them.
//
// Bytes go straight between the client and JetStream. Every chunk is checked
// before it reaches the caller, and a read falls back from the local tier to the
// HA tier. Calls to a BlobServer are repeated for up to 30 seconds while a
// failure may pass; with no BlobServer they fail at once.
package objectstore

import (
	"cmp"
	"context"
	"log/slog"
	"math/rand/v2"
	"sync/atomic"

	"github.com/nats-io/nats.go"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore/internal/chunk"
	"github.com/blobbus/blobbus/objectstore/internal/jsapi"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// A Client is safe to share, and should be: its budget protects the connection
// only from its own transfers. It needs no closing.
type Client struct {
	bus    *bus.Bus
	api    *jsapi.API
	mover  *chunk.Mover
	log    *slog.Logger
	placer placer

	id    uint64
	calls atomic.Uint64
	seen  atomic.Uint64 // the ledger's revision at the latest deletion or job's end
	// settled is the connection's count of reconnects when the presence of a
	// BlobServer was last known.
	settled       atomic.Uint64
	domainChecked atomic.Bool
	favoured      atomic.Pointer[favourite]
}

// An Option sets up a Client.
type Option func(*clientOptions)

type clientOptions struct {
	namespace, domain string
	budget            int64
	log               *slog.Logger
}

// WithNamespace chooses the installation; the default is "blobbus".
func WithNamespace(namespace string) Option {
	return func(o *clientOptions) { o.namespace = namespace }
}

// WithDomain names the JetStream domain of the buckets, for a connection to a
// leaf node that has a JetStream of its own.
func WithDomain(domain string) Option { return func(o *clientOptions) { o.domain = domain } }

// WithLogger logs what the client recovers from, such as a bad copy.
func WithLogger(log *slog.Logger) Option { return func(o *clientOptions) { o.log = log } }

// WithBudget bounds the bytes that all transfers together have in flight, each
// way. It is 16 MiB by default and may be 1 to 48 MiB: nats-server drops a
// connection with 64 MiB pending.
func WithBudget(bytes int64) Option { return func(o *clientOptions) { o.budget = bytes } }

// New returns a client on the caller's connection. It does not use the network,
// so it works before any BlobServer runs.
func New(nc *nats.Conn, opts ...Option) (*Client, error) {
	o := clientOptions{budget: chunk.DefaultBudget}
	for _, opt := range opts {
		opt(&o)
	}
	if o.budget < chunk.MinBudget || o.budget > chunk.MaxBudget {
		return nil, wire.Invalid("a budget of %d bytes is out of range: use 1 to 48 MiB", o.budget)
	}
	if o.log == nil {
		o.log = slog.New(slog.DiscardHandler)
	}
	b, err := bus.New(nc, o.namespace)
	if err != nil {
		return nil, err
	}
	api, err := jsapi.New(b, o.domain)
	if err != nil {
		return nil, err
	}
	return &Client{bus: b, api: api, mover: chunk.NewMover(api, o.budget), log: o.log, id: rand.Uint64() | 1}, nil
}

// Bus returns the client's connection and namespace.
func (c *Client) Bus() *bus.Bus { return c.bus }

// caller numbers a call that changes a hold.
func (c *Client) caller() wire.Caller {
	return wire.Caller{ID: c.id, Seq: c.calls.Add(1), Seen: c.seen.Load()}
}

// inOrder makes a call that changes a hold, and numbers it in *caller. If a
// BlobServer takes it for a late repeat, inOrder sends it again with the revision
// that it was told: at once, and after a pause if that was not enough.
func (c *Client) inOrder(ctx context.Context, caller *wire.Caller, send func() error) error {
	*caller = c.caller()
	var backoff jsapi.Backoff
	for first := true; ; first = false {
		err := send()
		revision, behind := wire.IsBehind(err)
		if !behind {
			return err
		}
		if caller.Seen = revision; revision > c.seen.Load() {
			c.seen.Store(revision)
		}
		if !first && !backoff.Again(ctx) {
			return cmp.Or(ctx.Err(), bus.Errorf(wire.ErrUnavailable, "too many clients change the holds of one blob at once: try again"))
		}
	}
}

// checkDomain refuses to look for the buckets in the wrong JetStream domain,
// where they would only seem to be down. It asks once, and only if the buckets
// are in a domain and the client names none.
func (c *Client) checkDomain(ctx context.Context, buckets string) error {
	if buckets == "" || c.api.Domain != "" || c.domainChecked.Load() {
		return nil
	}
	if own := c.api.OwnDomain(ctx); own != "" && own != buckets {
		return wire.Invalid("the blobs are in JetStream domain %q and this connection is in %q: name the first with --domain or WithDomain", buckets, own)
	}
	c.domainChecked.Store(true)
	return nil
}
