package ledger

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"time"

	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// A client repeats a call that goes unanswered, so one copy of the call can wait
// in a paused BlobServer and arrive after the client's later calls. A record
// therefore remembers the number of each client's latest call about each hold.

const (
	// A record remembers its last few calls for good, and the others for as long
	// as a refused client may need to ask again. Otherwise, in a crowd, the
	// revision that a client was told would be out of date before it could use it.
	keptCalls    = 16
	callMemory   = 5 * time.Second
	lastCallSize = 48 // bytes in a record, at most
)

// A LastCall is the latest call by one client about one hold.
type LastCall struct {
	Who uint64 `msgpack:"who"`
	Seq uint64 `msgpack:"seq"`
	At  uint64 `msgpack:"at,omitempty"` // the ledger's revision before it was made
	// Time is when the record first had more than keptCalls with this one.
	Time Time `msgpack:"t,omitempty"`
}

func hash(text string) uint64 {
	sum := sha256.Sum256([]byte(text))
	return binary.BigEndian.Uint64(sum[:])
}

// InOrder applies a rule for a client's call about a hold, at a revision of the
// ledger. It skips a call that was applied already or that a later one has
// overtaken.
//
// A call that is older than what the record remembers could be either new or a
// late repeat, so it is refused with [wire.Behind]. A client that is still
// waiting sends it again with the current revision. A late repeat has no client
// waiting for it, and ends there.
func InOrder(c wire.Caller, hold string, revision uint64, rule Change) Change {
	return func(r *Record) (*Record, error) {
		if !r.Live() {
			return r, nil
		}
		if c.ID == 0 {
			return rule(r)
		}
		who, calls, since := c.ID^hash(hold), slices.Clone(r.Calls), r.CallsSince
		switch i := slices.IndexFunc(calls, func(last LastCall) bool { return last.Who == who }); {
		case i >= 0 && calls[i].Seq >= c.Seq:
			return r, nil
		case i >= 0:
			calls = slices.Delete(calls, i, i+1)
		case c.Seen < since:
			return nil, wire.Behind(max(since, revision))
		}
		return rule(r.With(func(r *Record) { r.Calls = append(calls, LastCall{Who: who, Seq: c.Seq, At: revision}) }))
	}
}

// forgetCalls drops the calls that r, which may be nil, need not remember any
// longer, and the oldest of those that would take more than room bytes.
func forgetCalls(r *Record, now Time, room int64) *Record {
	if r == nil || len(r.Calls) <= keptCalls {
		return r
	}
	return r.With(func(r *Record) {
		r.Calls = slices.Clone(r.Calls)
		for i := range r.Calls {
			r.Calls[i].Time = cmp.Or(r.Calls[i].Time, now)
		}
		for len(r.Calls) > keptCalls && (r.Calls[0].Time.Add(callMemory) < now || int64(len(r.Calls))*lastCallSize > room) {
			r.Calls, r.CallsSince = r.Calls[1:], max(r.CallsSince, r.Calls[0].At+1)
		}
	})
}

// maxRevoked is how many calls about deleted blobs the mirror remembers.
const maxRevoked = 4096

// Revoked reports whether a call was applied to a blob that a user has deleted
// since. The call has succeeded then, although nothing is left to show for it.
func (v View) Revoked(c wire.Caller, hold string) bool {
	who := c.ID ^ hash(hold)
	return view(v.m, func(x *index) bool {
		return slices.ContainsFunc(x.revoked, func(last LastCall) bool { return last.Who == who && last.Seq == c.Seq })
	})
}
