package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore"
	"github.com/blobbus/blobbus/rpcoffload"
)

const (
	smallest, largest = 2 << 20, 16 << 20
	serviceTime       = 100 * time.Millisecond
	requestTimeout    = 5 * time.Second
	// fewCallers is enough to keep the one responder busy.
	fewCallers = 4
)

// A load is callers that each send one request after another.
type load struct {
	callers, connections int

	answered, refused, timedOut, failed atomic.Int64
}

func measureOverload(ctx context.Context, s settings) error {
	fmt.Println("| Callers | Connections | Answered | Share of the best | Refused early | Timed out | Failed otherwise | Peak MiB of `serve` | Bytes left |\n|---|---|---|---|---|---|---|---|---|")
	var best int64
	for _, l := range []*load{{callers: fewCallers, connections: 1}, {callers: s.callers, connections: 1}, {callers: s.callers, connections: s.callers}} {
		err := withNode(ctx, s.binary, func(n *node) error {
			if err := l.run(ctx, n, s.duration); err != nil {
				return err
			}
			left, err := bytesLeft(ctx, n)
			best = max(best, l.answered.Load(), 1)
			fmt.Printf("| %d | %d | %d | %d%% | %d | %d | %d | %d | %d |\n", l.callers, l.connections, l.answered.Load(), 100*l.answered.Load()/best,
				l.refused.Load(), l.timedOut.Load(), l.failed.Load(), n.peakMiB(), left)
			return err
		})
		if err != nil {
			return err
		}
	}
	fmt.Println()
	return nil
}

// run counts what ends within d. The requests still under way then are cancelled.
func (l *load) run(ctx context.Context, n *node, d time.Duration) error {
	clients := make([]*rpcoffload.Client, l.connections+1)
	for i := range clients {
		nc, err := n.connect()
		if err == nil {
			clients[i], err = rpcoffload.New(nc)
		}
		if err != nil {
			return err
		}
	}
	_, err := clients[l.connections].Subscribe("work", func(m *rpcoffload.Msg) {
		time.Sleep(serviceTime)
		_ = m.Respond(nil)
	})
	if err := errors.Join(err, n.conns[len(n.conns)-1].Flush()); err != nil {
		return err
	}
	body := make([]byte, largest)
	_, _ = rand.NewChaCha8([32]byte{}).Read(body)

	running, stop := context.WithCancel(ctx)
	defer stop()
	time.AfterFunc(d, stop)
	var callers sync.WaitGroup
	for i := range l.callers {
		callers.Go(func() {
			for running.Err() == nil {
				ctx, cancel := context.WithTimeout(running, requestTimeout)
				_, err := clients[i%l.connections].RequestWithContext(ctx, "work", body[:smallest+rand.N(largest-smallest)])
				if cancel(); running.Err() == nil {
					l.count(err)
				}
			}
		})
	}
	callers.Wait()
	return ctx.Err()
}

func (l *load) count(err error) {
	switch {
	case err == nil:
		l.answered.Add(1)
	case errors.Is(err, objectstore.ErrOverloaded):
		l.refused.Add(1)
	case errors.Is(err, context.DeadlineExceeded):
		l.timedOut.Add(1)
	default:
		l.failed.Add(1)
	}
}

// bytesLeft returns what the buckets hold once they are empty, or after 3 s.
func bytesLeft(ctx context.Context, n *node) (left uint64, err error) {
	var nc *nats.Conn
	if nc, err = n.connect(); err != nil {
		return 0, err
	}
	js, err := jetstream.New(nc)
	for deadline := time.Now().Add(3 * time.Second); err == nil; err = bus.Sleep(ctx, 50*time.Millisecond) {
		left = 0
		streams := js.ListStreams(ctx)
		for info := range streams.Info() {
			if strings.HasPrefix(info.Config.Name, "OBJ_") {
				left += info.State.Bytes
			}
		}
		if streams.Err() != nil || left == 0 || time.Now().After(deadline) {
			return left, streams.Err()
		}
	}
	return 0, err
}
