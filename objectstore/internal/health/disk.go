package health

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore/internal/chunk"
	"github.com/blobbus/blobbus/objectstore/internal/jsapi"
	"github.com/blobbus/blobbus/objectstore/internal/ledger"
	"github.com/blobbus/blobbus/objectstore/internal/tier"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

const (
	// probeLife is how long the result of a probe is used.
	probeLife  = 500 * time.Millisecond
	probeLimit = 500 * time.Millisecond
)

// A Disk tells whether the disk of a nats-server is full. It is safe to share.
//
// JetStream does not answer a write that fails for lack of space, so the writer
// only sees a time-out. But it does answer a later purge of that stream with
// the same error. A Disk therefore probes by purging a subject that is not used.
type Disk struct {
	api        *jsapi.API
	streams    []string
	checkSpace func(bytes int64) error

	probing sync.Mutex
	probed  time.Time
	stopped atomic.Bool // the last probe found a stream that takes no writes
}

// NewDisk returns the disk beneath a plan's streams. If checkSpace is not nil,
// it speaks for a nats-server in this process, and nothing is probed.
func NewDisk(api *jsapi.API, plan tier.Plan, checkSpace func(bytes int64) error) *Disk {
	d := &Disk{api: api, checkSpace: checkSpace}
	// Replicated streams are left out: NATS moves their work away from a full node.
	if plan.Replicas == 1 {
		d.streams = append(d.streams, ledger.Stream(api.Bus.Namespace()))
	}
	for name, cfg := range plan.Configs {
		if cfg.Replicas == 1 && !wire.InMemory(name) {
			d.streams = append(d.streams, chunk.StreamName(name))
		}
	}
	return d
}

// Check returns a wire.ErrFull if the disk is full.
func (d *Disk) Check(ctx context.Context) error {
	if d.checkSpace != nil {
		return d.Admit(ctx, 0)
	}
	d.probing.Lock()
	defer d.probing.Unlock()
	if time.Since(d.probed) > probeLife {
		d.stopped.Store(d.probe(ctx))
		d.probed = time.Now()
	}
	if d.stopped.Load() {
		return jsapi.ErrDiskFull
	}
	return nil
}

// Admit returns a wire.ErrFull if it is known that this many more bytes cannot
// be stored. It is quick, because it probes only a disk that was found full.
func (d *Disk) Admit(ctx context.Context, bytes int64) error {
	if d.checkSpace != nil {
		if err := d.checkSpace(bytes); err != nil {
			return bus.Errorf(wire.ErrFull, "%w", err)
		}
	} else if d.stopped.Load() {
		return d.Check(ctx)
	}
	return nil
}

func (d *Disk) probe(ctx context.Context) bool {
	// Other callers use the result too, so one that gives up must not spoil it.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), probeLimit)
	defer cancel()
	var stopped atomic.Bool
	var asking sync.WaitGroup
	for _, stream := range d.streams {
		asking.Go(func() {
			if err := d.api.Purge(ctx, stream, "blobbus.probe", 0); errors.Is(err, wire.ErrFull) {
				stopped.Store(true)
			}
		})
	}
	asking.Wait()
	return stopped.Load()
}
