package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/bus/embedded"
	"github.com/blobbus/blobbus/e2e/internal/proc"
	"github.com/blobbus/blobbus/objectstore"
)

// A node is one "blobbus serve" with its embedded NATS and its default settings.
type node struct {
	dir, address string
	cmd          *exec.Cmd
	conns        []*nats.Conn
	blobs        *objectstore.Client
}

// withNode runs use on a node that has an empty folder.
func withNode(ctx context.Context, binary string, use func(*node) error) error {
	addresses, err := embedded.FreeAddresses(2)
	if err != nil {
		return err
	}
	n := &node{address: addresses[0]}
	if n.dir, err = os.MkdirTemp("", "blobbus-bench-"); err != nil {
		return err
	}
	defer os.RemoveAll(n.dir)
	n.cmd = exec.Command(binary, "serve", "--data", n.dir, "--listen", n.address, "--http", addresses[1], "--log-level", "error")
	n.cmd.Stderr = os.Stderr
	if err := n.cmd.Start(); err != nil {
		return err
	}
	defer n.stop()
	for deadline := time.Now().Add(time.Minute); ; {
		if err = n.ready(ctx); err == nil {
			return use(n)
		}
		if time.Now().After(deadline) || bus.Sleep(ctx, 100*time.Millisecond) != nil {
			return fmt.Errorf("blobbus serve did not start: %w", err)
		}
	}
}

func (n *node) ready(ctx context.Context) error {
	nc, err := n.connect()
	if err == nil {
		n.blobs, err = objectstore.New(nc)
	}
	if err == nil {
		_, err = n.blobs.Status(ctx)
	}
	return err
}

func (n *node) connect() (*nats.Conn, error) {
	nc, err := nats.Connect(n.address, nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	if err == nil {
		n.conns = append(n.conns, nc)
	}
	return nc, err
}

func (n *node) peakMiB() int64 { return proc.PeakRSS(n.cmd.Process.Pid) >> 20 }

func (n *node) stop() {
	for _, nc := range n.conns {
		nc.Close()
	}
	_ = n.cmd.Process.Kill() // Its folder is about to go, so it has nothing to save.
	_ = n.cmd.Wait()
}
