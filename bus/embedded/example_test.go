package embedded_test

import (
	"fmt"
	"log"

	"github.com/blobbus/blobbus/bus/embedded"
)

func ExampleStart() {
	ns, err := embedded.Start(embedded.Config{Token: "s3cret", MaxPayload: 64 << 10})
	if err != nil {
		log.Fatal(err)
	}
	defer ns.Close()

	nc, err := ns.Connect()
	if err != nil {
		log.Fatal(err)
	}
	defer nc.Close()
	fmt.Println(nc.AuthRequired(), nc.MaxPayload())
	// Output: true 65536
}
