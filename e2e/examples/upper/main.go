// Upper is the service of docs/tutorial.md. It answers each request on the
// subject "upper" with the same text in upper case, whatever its size.
package main

import (
	"bytes"
	"cmp"
	"context"
	"flag"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/nats-io/nats.go"

	"github.com/blobbus/blobbus/rpcoffload"
)

func main() {
	receiveOnly := flag.Bool("receive-only", false, "read offloaded requests, but offload no reply")
	flag.Parse()
	var opts []rpcoffload.Option
	if *receiveOnly {
		opts = append(opts, rpcoffload.ReceiveOnly())
	}
	if err := run(opts); err != nil {
		log.Fatal(err)
	}
}

// run serves until a signal arrives, and then answers the requests it has received.
func run(opts []rpcoffload.Option) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	closed := make(chan struct{})
	nc, err := nats.Connect(cmp.Or(os.Getenv("NATS_URL"), nats.DefaultURL), nats.ClosedHandler(func(*nats.Conn) { close(closed) }))
	if err != nil {
		return err
	}
	defer nc.Close()
	if err := serve(nc, opts...); err != nil {
		return err
	}
	select {
	case <-closed:
		return nats.ErrConnectionClosed
	case <-ctx.Done():
	}
	if err := nc.Drain(); err != nil {
		return err
	}
	<-closed
	return nil
}

func serve(nc *nats.Conn, opts ...rpcoffload.Option) error {
	rpc, err := rpcoffload.New(nc, opts...)
	if err != nil {
		return err
	}
	_, err = rpc.QueueSubscribe("upper", "workers", func(m *rpcoffload.Msg) {
		if err := m.Respond(bytes.ToUpper(m.Data)); err != nil {
			log.Print(err)
		}
	})
	return err
}
