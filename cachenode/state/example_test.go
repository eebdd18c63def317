package state_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/blobbus/blobbus/bus/embedded"
	"github.com/blobbus/blobbus/cachenode/state"
	"github.com/blobbus/blobbus/objectstore"
	"github.com/blobbus/blobbus/objectstore/server"
)

// countVisits applies the part of input that the last checkpoint has not seen.
func countVisits(ctx context.Context, blobs *objectstore.Client, dir string, input []string) error {
	store, err := state.Open(ctx, blobs, state.Config{Dir: dir, Job: "visits"})
	if err != nil {
		return err
	}
	defer store.Close()
	visits, err := state.NewReducing[string](store, "visits by page", state.Sum[int])
	if err != nil {
		return err
	}
	for _, page := range input[store.Position()["input"]:] {
		if err := visits.Add(page, 1); err != nil {
			return err
		}
	}
	if _, err := store.Checkpoint(ctx, state.Position{"input": uint64(len(input))}); err != nil {
		return err
	}
	count, _, err := visits.Get("/home")
	fmt.Println("visits to /home:", count)
	return err
}

// A worker stops, and another goes on from its checkpoint in an empty folder.
func Example() {
	ctx := context.Background()
	dir := must(os.MkdirTemp("", "example"))
	defer os.RemoveAll(dir)

	// These stand in for "blobbus serve".
	natsServer := must(embedded.Start(embedded.Config{Dir: filepath.Join(dir, "nats")}))
	defer natsServer.Close()
	nc := must(natsServer.Connect())
	defer nc.Close()
	defer must(server.Start(ctx, nc, server.Config{})).Close()

	blobs := must(objectstore.New(nc))
	input := []string{"/home", "/about", "/home", "/home", "/about"}
	check(countVisits(ctx, blobs, filepath.Join(dir, "first"), input[:3]))
	check(countVisits(ctx, blobs, filepath.Join(dir, "second"), input))
	// Output:
	// visits to /home: 2
	// visits to /home: 3
}

func ExampleMap() {
	store, done := scratchStore()
	defer done()

	carts := must(state.NewMap[string, string, int](store, "carts"))
	check(carts.Set("cart-1", "tea", 2))
	check(carts.Set("cart-1", "milk", 1))
	check(carts.Set("cart-2", "tea", 9))
	for entry, err := range carts.All("cart-1") {
		check(err)
		fmt.Println(entry.Key, entry.Value)
	}
	// Unordered output:
	// tea 2
	// milk 1
}

func ExampleJoin() {
	store, done := scratchStore()
	defer done()

	join := must(state.NewJoin(store, "orders and payments", func(order int, item string, cents int) error {
		fmt.Println("order", order, "of", item, "was paid", cents)
		return nil
	}))
	check(join.AddRight(7, 450))
	check(join.AddLeft(7, "tea"))
	check(join.AddLeft(8, "milk"))
	check(join.Flush())
	// Output: order 7 of tea was paid 450
}

// scratchStore has no BlobClient, and so takes no checkpoints.
func scratchStore() (store *state.Store, done func()) {
	dir := must(os.MkdirTemp("", "example"))
	store = must(state.Open(context.Background(), nil, state.Config{Dir: dir}))
	return store, func() {
		check(store.Close())
		check(os.RemoveAll(dir))
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
