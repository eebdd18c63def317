package objectstore

import (
	"slices"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// An Event is a hint that something changed. It can be lost or repeated; the
// truth is what Stat and List say.
//
//	Type  EventType
//	Key   Key    // with Size and Label, for Committed and Deleted
//	Job   string
//	Size  int64
//	Label string
type Event = wire.Event

// An EventType says what happened.
type EventType = wire.EventType

const (
	// Committed follows a put, also of an artifact that was stored already.
	Committed = wire.Committed
	// Deleted follows a blob's deletion, whatever the cause.
	Deleted = wire.Deleted
	// JobFinished follows [Client.FinishJob].
	JobFinished = wire.JobFinished
	// Missed says that events may have been lost, as in a reconnect. Reconcile.
	Missed = wire.Missed
)

// Watch passes events to fn, one at a time, until the subscription is closed:
// those of blobs of the given kinds, or of all, and JobFinished and Missed.
func (c *Client) Watch(fn func(Event), kinds ...Kind) (*bus.Subscription, error) {
	for _, kind := range kinds {
		if err := kind.Check(); err != nil {
			return nil, err
		}
	}
	kinds = slices.Clone(kinds)
	// One subscription keeps a job's end in order with its blobs' events.
	return bus.Subscribe(c.bus, c.bus.Subject("event", ">"), func(e Event) {
		if e.Key.IsZero() || len(kinds) == 0 || slices.Contains(kinds, e.Key.Kind()) {
			fn(e)
		}
	}, func() { fn(Event{Type: Missed}) })
}
