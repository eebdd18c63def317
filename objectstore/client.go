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
	"log/slog"
	"math/rand/v2"

	"github.com/nats-io/nats.go"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore/internal/chunk"
	"github.com/blobbus/blobbus/objectstore/internal/jsapi"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// A Client is safe to share, and should be: its budget protects the connection
// only from its own transfers. It needs no closing.
type Client struct {
	bus     *bus.Bus
	api     *jsapi.API
	mover   *chunk.Mover
	log     *slog.Logger
	servers *blobServers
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
	return &Client{bus: b, api: api, mover: chunk.NewMover(api, o.budget), log: o.log, servers: &blobServers{bus: b, api: api, id: rand.Uint64() | 1}}, nil
}

// Bus returns the client's connection and namespace.
func (c *Client) Bus() *bus.Bus { return c.bus }
