package server_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/blobbus/blobbus/bus/embedded"
	"github.com/blobbus/blobbus/objectstore/server"
)

func ExampleStart() {
	node, err := embedded.Start(embedded.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer node.Close()
	nc, err := node.Connect()
	if err != nil {
		log.Fatal(err)
	}
	defer nc.Close()

	ctx := context.Background()
	blobServer, err := server.Start(ctx, nc, server.Config{Retention: time.Hour, JobQuota: 10 << 30})
	if err != nil {
		log.Fatal(err)
	}
	defer blobServer.Close()
	fmt.Println(blobServer.Ready(ctx))
	// Output: <nil>
}
