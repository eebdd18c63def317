package objectstore

import (
	"context"
	"errors"
	"time"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore/internal/jsapi"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

const (
	// keepAfter spares a quick read its two writes to the ledger.
	keepAfter = 100 * time.Millisecond
	keepTTL   = 30 * time.Second
	keepEvery = keepTTL / 6
	// releaseLimit bounds Close; after it the hold runs out by itself.
	releaseLimit = 2 * time.Second
)

// A keeper holds a blob while it is being read.
type keeper struct {
	timer  *time.Timer
	cancel context.CancelFunc
	done   chan struct{}
}

func (c *Client) keep(ctx context.Context, key Key) *keeper {
	ctx, cancel := context.WithCancel(ctx)
	k := &keeper{cancel: cancel, done: make(chan struct{})}
	k.timer = time.AfterFunc(keepAfter, func() {
		defer close(k.done)
		name := "read-" + wire.NewID()
		for ctx.Err() == nil {
			if _, err := c.Hold(ctx, key, name, WithTTL(keepTTL)); errors.Is(err, ErrNotFound) || errors.Is(err, bus.ErrDenied) {
				return
			}
			_ = jsapi.Sleep(ctx, keepEvery)
		}
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseLimit)
		defer cancel()
		_ = c.Release(ctx, key, name)
	})
	return k
}

// stop may be called again.
func (k *keeper) stop() {
	if k.timer.Stop() {
		close(k.done)
	}
	k.cancel()
	<-k.done
}
