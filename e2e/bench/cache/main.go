// Command cache measures cachenode beside the stock object store. It prints a
// Markdown table and checks every file that either side produces.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/blobbus/blobbus/bus/embedded"
	"github.com/blobbus/blobbus/e2e/internal/proc"
	"github.com/blobbus/blobbus/objectstore/server"
)

func main() {
	proc.Init()
	quick := flag.Bool("quick", false, "a small run, which shows only that the benchmark works")
	flag.Parse()
	b := bench{large: 256 << 20, shared: 64 << 20, rounds: 7, hits: 100_000}
	if *quick {
		b = bench{large: 4 << 20, shared: 1 << 20, rounds: 1, hits: 1000}
	}
	if err := b.run(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, "cache benchmark:", err)
		os.Exit(1)
	}
}

func (b *bench) run(ctx context.Context) error {
	var site proc.Site
	defer site.Close()
	if err := site.StartNATS(1, embedded.Config{}); err != nil {
		return err
	}
	if err := site.Serve(server.Config{DisableHA: true}); err != nil {
		return err
	}
	b.dir, b.blobs = site.Dir, site.Blobs
	// Each task of the peer has a connection of its own: on a shared one, the
	// stock client is disconnected as a slow consumer.
	for range tasks {
		nc, err := nats.Connect(site.URL)
		if err != nil {
			return err
		}
		defer nc.Close()
		js, err := jetstream.New(nc)
		if err != nil {
			return err
		}
		stock, err := js.CreateOrUpdateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: "stock"})
		if err != nil {
			return err
		}
		b.stock = append(b.stock, stock)
	}
	return b.table(ctx)
}
