// Fxapp shows Blobbus in an fx application. The libraries know nothing of fx:
// each is a plain constructor, and what has a Close gets a stop hook.
//
// It runs NATS and a BlobServer in the process, serves one subject, sends it a
// request eight times NATS's limit, and stops. With an installation of your
// own, dial it in newConn and leave out newNATS and newBlobServer.
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/nats-io/nats.go"
	"go.uber.org/fx"

	"github.com/blobbus/blobbus/bus/embedded"
	"github.com/blobbus/blobbus/objectstore/server"
	"github.com/blobbus/blobbus/rpcoffload"
)

func main() {
	var rpc *rpcoffload.Client
	app := fx.New(
		fx.NopLogger,
		fx.Provide(newNATS, newConn, newBlobServer, newRPC),
		fx.Invoke(serveUpper),
		fx.Populate(&rpc),
	)
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	if err := app.Start(ctx); err != nil {
		log.Fatal(err)
	}
	// A service would call app.Run instead.
	if err := errors.Join(ask(ctx, rpc), app.Stop(ctx)); err != nil {
		log.Fatal(err)
	}
}

func newNATS(lc fx.Lifecycle) (*embedded.Server, error) {
	ns, err := embedded.Start(embedded.Config{})
	if err != nil {
		return nil, err
	}
	lc.Append(fx.StopHook(ns.Close))
	return ns, nil
}

func newConn(lc fx.Lifecycle, ns *embedded.Server) (*nats.Conn, error) {
	nc, err := ns.Connect()
	if err != nil {
		return nil, err
	}
	lc.Append(fx.StopHook(nc.Close))
	return nc, nil
}

func newBlobServer(lc fx.Lifecycle, nc *nats.Conn) (*server.Server, error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	blobServer, err := server.Start(ctx, nc, server.Config{})
	if err != nil {
		return nil, err
	}
	lc.Append(fx.StopHook(blobServer.Close))
	return blobServer, nil
}

// newRPC asks for the BlobServer only so that it outlives rpc's users.
func newRPC(nc *nats.Conn, _ *server.Server) (*rpcoffload.Client, error) {
	return rpcoffload.New(nc)
}

func serveUpper(lc fx.Lifecycle, rpc *rpcoffload.Client) error {
	sub, err := rpc.QueueSubscribe("upper", "workers", func(m *rpcoffload.Msg) {
		if err := m.Respond(bytes.ToUpper(m.Data)); err != nil {
			log.Print(err)
		}
	})
	if err != nil {
		return err
	}
	lc.Append(fx.StopHook(sub.Unsubscribe))
	return nil
}

func ask(ctx context.Context, rpc *rpcoffload.Client) error {
	reply, err := rpc.RequestWithContext(ctx, "upper", bytes.Repeat([]byte("blob"), 2<<20))
	if err != nil {
		return err
	}
	fmt.Printf("%d MiB came back, ending in %s\n", len(reply.Data)>>20, reply.Data[len(reply.Data)-4:])
	return nil
}
