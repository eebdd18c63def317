package cachenode

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore"
)

// A node answers a fetch within this time, done or not, and the caller asks
// again. So a dead node shows as silence however long a download takes.
const fetchWait = time.Second

func statsSubject(b *bus.Bus) string { return b.Subject("cache", "stats") }

func fetchSubject(b *bus.Bus, node string) string {
	return b.Subject("cache", "fetch", bus.Token(node))
}

// Permissions returns this package's subjects that a role needs.
func Permissions(b *bus.Bus, role bus.Role) (p bus.Permissions) {
	switch every := []string{b.Subject("cache", ">")}; role {
	case bus.CacheRole:
		p.Subscribe = every
	case bus.OperatorRole:
		p.Publish = every
	}
	return p
}

type fetchRequest struct {
	Key string `msgpack:"key"`
	// Peek asks whether the copy is there, and starts nothing.
	Peek bool `msgpack:"peek,omitempty"`
}

type fetchReply struct {
	Ready bool `msgpack:"ready"`
}

func (c *Cache) subscribe() error {
	b := c.blobs.Bus()
	var failure error
	keep := func(s *bus.Subscription, err error) {
		if err == nil {
			c.subscriptions = append(c.subscriptions, s)
		} else {
			failure = fmt.Errorf("the cache cannot subscribe: %w", err)
		}
	}
	keep(c.blobs.Watch(c.onEvent, objectstore.Artifact))
	keep(bus.Handle(b, fetchSubject(b, c.id), "", maxDetached, c.answerFetch))
	if !c.cfg.transient {
		keep(bus.Handle(b, statsSubject(b), "", 4, func(context.Context, struct{}) (Stats, error) {
			return c.Stats(), nil
		}))
	}
	// So that a Warm or a deletion right after Open reaches this node. If NATS is
	// slow or away, reconciling makes up for it.
	if b.Conn().IsConnected() {
		_ = b.Conn().FlushTimeout(confirmTimeout)
	}
	return failure
}

func (c *Cache) answerFetch(ctx context.Context, req fetchRequest) (fetchReply, error) {
	key, err := objectstore.ParseKey(req.Key)
	if err == nil {
		err = checkKey(key)
	}
	if err != nil {
		return fetchReply{}, err
	}
	if req.Peek {
		c.index.mu.Lock()
		defer c.index.mu.Unlock()
		e := c.index.entries[key]
		return fetchReply{Ready: e != nil && e.ready && !e.stale() && e.removed == nil}, nil
	}
	e, err := c.index.acquire(ctx, key)
	if err != nil {
		return fetchReply{}, err
	}
	defer c.index.release(e)
	ctx, cancel := context.WithTimeout(ctx, fetchWait)
	defer cancel()
	downloaded, err := c.loader.ready(ctx, e, true)
	if err == nil {
		c.index.served(e, downloaded)
	} else if !errors.Is(err, ctx.Err()) {
		return fetchReply{}, err
	}
	return fetchReply{Ready: err == nil}, nil
}

// ask sends one node a fetch until the copy is ready, or a peek once.
func ask(ctx context.Context, b *bus.Bus, node string, req fetchRequest) (ready bool, err error) {
	const attempts, timeout = 3, fetchWait + 4*time.Second
	for silent := 0; ; {
		attempt, cancel := context.WithTimeout(ctx, timeout)
		reply, err := bus.Call[fetchReply](attempt, b, fetchSubject(b, node), req)
		cancel()
		switch {
		case ctx.Err() != nil:
			return false, ctx.Err()
		case errors.Is(err, bus.ErrNoResponders):
			return false, bus.Errorf(errClosed, "the cache node has stopped or lost its connection")
		case errors.Is(err, bus.ErrTimeout):
			silent++
			if silent == attempts {
				return false, bus.Errorf(bus.ErrTimeout, "the cache node has not answered for %v", attempts*timeout)
			}
		case err != nil || reply.Ready || req.Peek:
			return reply.Ready, err
		default:
			silent = 0
		}
	}
}
