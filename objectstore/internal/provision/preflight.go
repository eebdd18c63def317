package provision

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore/internal/chunk"
	"github.com/blobbus/blobbus/objectstore/internal/jsapi"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// readAccount asks JetStream for the account's limits, and refuses a server that
// is too old to have batched direct get. The answer comes from the JetStream that
// holds the buckets, which behind a leaf node is not the connection's own server.
func readAccount(ctx context.Context, api *jsapi.API) (account, error) {
	var info jetstream.AccountInfo
	switch err := api.Do(ctx, "INFO", nil, &info); {
	case errors.Is(err, bus.ErrNoResponders) && api.Domain != "":
		return account{}, fmt.Errorf("no JetStream answers in domain %q: check the name and the leaf link", api.Domain)
	case errors.Is(err, bus.ErrNoResponders):
		return account{}, errors.New(`this NATS server has no JetStream: start it with "nats-server -js", or name a JetStream domain`)
	case err != nil:
		return account{}, err
	case info.API.Level < 1: // API levels began with 2.11.
		return account{}, errors.New("the nats-server that runs JetStream is too old: Blobbus needs 2.11 or later")
	}
	return account{info}, nil
}

// Chunk subjects carry no domain, so two domains with one namespace would both
// store every upload. The two probes below find the first, so that the second
// is refused.

func otherDomain(namespace string) error {
	return wire.Invalid("another JetStream domain uses namespace %q across a leaf link: name that domain, or choose another namespace", namespace)
}

// runningLayout returns the layout of a BlobServer that is serving already, or
// nil. It names that server's domain.
func runningLayout(ctx context.Context, api *jsapi.API) *wire.Layout {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	layout, err := bus.Call[wire.Layout](ctx, api.Bus, api.Bus.Subject("call", wire.OpLayout), wire.None{})
	if err != nil {
		return nil
	}
	return &layout
}

// checkNameIsFree looks for a bucket of the same name in another domain. It
// publishes a chunk that any stream would refuse, and sees whether one does.
func checkNameIsFree(ctx context.Context, api *jsapi.API, bucket string) error {
	probe, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
	defer cancel()
	_, err := api.Bus.Request(probe, &nats.Msg{Subject: chunk.Subject(bucket, "probe"), Header: nats.Header{jetstream.ExpectedStreamHeader: {"-"}}})
	if errors.Is(err, bus.ErrDenied) {
		return err
	}
	if err != nil {
		return nil // Nobody stores that subject.
	}
	if _, err := api.Info(ctx, chunk.StreamName(bucket)); !errors.Is(err, jsapi.ErrNoStream) {
		return bus.Errorf(wire.ErrUnavailable, "another BlobServer is making bucket %s", bucket)
	}
	return otherDomain(api.Bus.Namespace())
}
