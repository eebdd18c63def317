package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/blobbus/blobbus/bus/embedded"
	"github.com/blobbus/blobbus/e2e/internal/proc"
	"github.com/blobbus/blobbus/e2e/internal/slowlink"
	"github.com/blobbus/blobbus/objectstore"
	"github.com/blobbus/blobbus/objectstore/server"
)

// A site says what an entrant runs on.
type site struct {
	nodes   int  // 1 if zero
	ha      bool // three copies for the stock store, the HA tier for Blobbus
	limited bool // each client is behind a limited link
	tuned   bool // nats-server has the heap floor that serve gives it

	maxPayload int // 1 MiB if zero
}

// An installation is the processes of one entrant.
type installation struct {
	site
	proc.Site
	closers []func()

	handling time.Duration // how long a Blobbus service takes for each request
}

func (s site) start() (*installation, error) {
	in := &installation{site: s}
	cfg := embedded.Config{MaxPayload: s.maxPayload}
	if s.tuned {
		cfg.HeapFloor = embedded.RecommendedHeapFloor
	}
	if err := in.StartNATS(max(1, s.nodes), cfg); err != nil {
		in.close()
		return nil, err
	}
	return in, nil
}

func (in *installation) close() {
	for _, closer := range slices.Backward(in.closers) {
		closer()
	}
	in.Close()
}

// cpuTime covers this process, which has the clients, and the installation's.
func (in *installation) cpuTime() time.Duration {
	total := proc.CPU(os.Getpid())
	for _, p := range in.Processes {
		total += p.CPU()
	}
	return total
}

func (in *installation) connect() (*nats.Conn, error) {
	address := strings.TrimPrefix(in.URL, "nats://")
	if in.limited {
		l, err := slowlink.New(address)
		if err != nil {
			return nil, err
		}
		address, in.closers = l.Addr().String(), append(in.closers, l.Close)
	}
	nc, err := nats.Connect(address, nats.IgnoreDiscoveredServers(), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	if err == nil {
		in.closers = append(in.closers, nc.Close)
	}
	return nc, err
}

// serve starts a BlobServer, and returns a function that waits until it has
// purged all that was deleted.
func (in *installation) serve(ctx context.Context) (emptied func() error, err error) {
	if err := in.Serve(server.Config{DisableHA: !in.ha}); err != nil {
		return nil, err
	}
	js, err := jetstream.New(in.Conn)
	if err != nil {
		return nil, err
	}
	ledger, err := js.Stream(ctx, "KV_blobbus_ledger")
	if err != nil {
		return nil, err
	}
	return func() error {
		// A record goes last, so a ledger without records means that nothing is left.
		for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
			if info, err := ledger.Info(ctx, jetstream.WithSubjectFilter("$KV.blobbus_ledger.blob.>")); err != nil || len(info.State.Subjects) == 0 {
				return err
			}
		}
		return fmt.Errorf("blobs are left in the store")
	}, nil
}

func (in *installation) blobs() (*objectstore.Client, error) {
	nc, err := in.connect()
	if err != nil {
		return nil, err
	}
	return objectstore.New(nc)
}

// bucket returns a stock object store on a new connection.
func (in *installation) bucket(ctx context.Context, storage jetstream.StorageType) (store jetstream.ObjectStore, nc *nats.Conn, err error) {
	if nc, err = in.connect(); err != nil {
		return nil, nil, err
	}
	js, err := jetstream.New(nc)
	if err != nil {
		return nil, nil, err
	}
	cfg := jetstream.ObjectStoreConfig{Bucket: "stock", Storage: storage}
	if in.ha {
		cfg.Replicas = in.nodes
	}
	for range 60 { // A cluster takes a moment to form.
		attempt, cancel := context.WithTimeout(ctx, time.Second)
		store, err = js.CreateOrUpdateObjectStore(attempt, cfg)
		cancel()
		if err == nil {
			break
		}
		time.Sleep(200 * time.Millisecond)
	}
	return store, nc, err
}
