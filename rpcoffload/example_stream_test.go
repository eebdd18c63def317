package rpcoffload_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/blobbus/blobbus/rpcoffload"
)

func ExampleJetStream_KeyValue() {
	ctx := context.Background()
	nc, stop := connect(ctx)
	defer stop()
	js := must(rpcoffload.New(nc)).JetStream(must(jetstream.New(nc)))
	must(js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "models"}))
	weights := make([]byte, 3<<20)

	kv, err := js.KeyValue(ctx, "models")
	if err != nil {
		log.Fatal(err)
	}
	revision, err := kv.Put(ctx, "latest", weights)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(revision, len(must(kv.Get(ctx, "latest")).Value()))
	// Output: 1 3145728
}

func ExampleClient_Receive() {
	ctx := context.Background()
	nc, stop := connect(ctx)
	defer stop()
	rpc, legacy := must(rpcoffload.New(nc)), must(nc.JetStream())
	must(legacy.AddStream(&nats.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}}))
	order, sizes := make([]byte, 3<<20), make(chan int, 1)
	render := func(data []byte) { sizes <- len(data) }

	_, err := legacy.Subscribe("orders.new", func(raw *nats.Msg) {
		m, err := rpc.Receive(ctx, raw)
		if err != nil {
			_ = raw.NakWithDelay(time.Second)
			return
		}
		render(m.Data)
		_ = m.Ack()
	}, nats.ManualAck())
	if err != nil {
		log.Fatal(err)
	}

	js, err := jetstream.New(nc)
	if err != nil {
		log.Fatal(err)
	}
	ack, err := rpc.JetStream(js).Publish(ctx, "orders.new", order)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(ack.Stream, <-sizes)
	// Output: ORDERS 3145728
}
