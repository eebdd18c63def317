package bus_test

import (
	"context"
	"fmt"
	"log"
	"strings"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/bus/embedded"
)

func ExampleCall() {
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
	b, err := bus.New(nc, "shop")
	if err != nil {
		log.Fatal(err)
	}

	sub, err := bus.Handle(b, b.Subject("shout"), "workers", 8, func(_ context.Context, text string) (string, error) {
		return strings.ToUpper(text), nil
	})
	if err != nil {
		log.Fatal(err)
	}
	defer sub.Close()

	fmt.Println(bus.Call[string](context.Background(), b, b.Subject("shout"), "hello"))
	// Output: HELLO <nil>
}
