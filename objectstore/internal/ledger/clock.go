package ledger

import (
	"sync/atomic"
	"time"
)

// A Time is JetStream's, in nanoseconds since 1970. Zero means never.
type Time int64

// Add returns the time d later.
func (t Time) Add(d time.Duration) Time { return t + Time(d) }

// Std converts t, and keeps zero zero.
func (t Time) Std() time.Time {
	if t == 0 {
		return time.Time{}
	}
	return time.Unix(0, int64(t)).UTC()
}

// A clock follows JetStream's time from this process's monotonic clock.
type clock struct {
	epoch  time.Time
	offset atomic.Int64 // JetStream's time at epoch
}

func (c *clock) at(local time.Time) Time { return Time(c.offset.Load()).Add(local.Sub(c.epoch)) }

// set takes in a time that JetStream read between a question and its answer. It
// moves the clock no further than that proves it wrong: a slow answer would
// otherwise set it back, and date a later release before an earlier one.
func (c *clock) set(told, asked, answered time.Time) {
	least, most := told.UnixNano()-int64(answered.Sub(c.epoch)), told.UnixNano()-int64(asked.Sub(c.epoch))
	for {
		if old := c.offset.Load(); c.offset.CompareAndSwap(old, min(max(old, least), most)) {
			return
		}
	}
}
