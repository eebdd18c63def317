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

// checkVersion refuses a nats-server with no batched direct get.
func checkVersion(version string) error {
	var major, minor int
	if _, err := fmt.Sscanf(version, "%d.%d", &major, &minor); err == nil && (major < 2 || major == 2 && minor < 11) {
		return fmt.Errorf("nats-server %s is too old: Blobbus needs 2.11 or later", version)
	}
	return nil
}

func accountInfo(ctx context.Context, api *jsapi.API) (info jetstream.AccountInfo, err error) {
	err = api.Do(ctx, "INFO", nil, &info)
	switch {
	case !errors.Is(err, bus.ErrNoResponders):
		return info, err
	case api.Domain != "":
		return info, fmt.Errorf("no JetStream answers in domain %q: check the name and the leaf link", api.Domain)
	}
	return info, errors.New(`this NATS server has no JetStream: start it with "nats-server -js", or name a JetStream domain`)
}

// Chunk subjects carry no domain, so two domains with one namespace would both
// store every upload. Both checks below refuse the second of them.

func otherDomain(namespace string) error {
	return wire.Invalid("another JetStream domain uses namespace %q across a leaf link: name that domain, or choose another namespace", namespace)
}

// checkDomain asks a BlobServer that runs already.
func checkDomain(ctx context.Context, api *jsapi.API, domain string) error {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	layout, err := bus.Call[wire.Layout](ctx, api.Bus, api.Bus.Subject("call", wire.OpLayout), wire.None{})
	if err == nil && layout.Domain != domain {
		return otherDomain(api.Bus.Namespace())
	}
	return nil
}

// checkNameIsFree finds a bucket of the same name elsewhere, by a publish that
// any stream refuses.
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
