package objectstore_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"strings"

	"github.com/blobbus/blobbus/bus/embedded"
	"github.com/blobbus/blobbus/objectstore"
	"github.com/blobbus/blobbus/objectstore/server"
)

func Example() {
	ctx := context.Background()
	nats, err := embedded.Start(embedded.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer nats.Close()
	nc, err := nats.Connect()
	if err != nil {
		log.Fatal(err)
	}
	defer nc.Close()
	blobServer, err := server.Start(ctx, nc, server.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer blobServer.Close()

	blobs, err := objectstore.New(nc)
	if err != nil {
		log.Fatal(err)
	}
	info, err := blobs.Put(ctx, "job-7", strings.NewReader("hello, world\n"))
	if err != nil {
		log.Fatal(err)
	}
	r, err := blobs.Open(ctx, info.Key, objectstore.WithRange(7, -1))
	if err != nil {
		log.Fatal(err)
	}
	defer r.Close()
	if _, err := io.Copy(os.Stdout, r); err != nil {
		log.Fatal(err)
	}
	// The job's blobs go after the retention, unless someone else holds them.
	if err := blobs.FinishJob(ctx, "job-7"); err != nil {
		log.Fatal(err)
	}
	fmt.Println(info.Key)
	// Output:
	// world
	// job-7/artifact-853ff93762a06ddbf722c4ebe9ddd66d8f63ddaea97f521c3ecc20da7c976020
}
