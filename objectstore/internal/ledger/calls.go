package ledger

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// A client repeats a call that goes unanswered, so one copy of the call can wait
// in a paused BlobServer and arrive after the client's later calls. A record
// therefore remembers the number of each client's latest call about each hold.

const maxCalls = 16

// A LastCall is the latest call by one client about one hold.
type LastCall struct {
	Who uint64 `msgpack:"who"`
	Seq uint64 `msgpack:"seq"`
	At  uint64 `msgpack:"at,omitempty"` // the ledger's revision before it was made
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
		case len(calls) >= maxCalls:
			calls, since = calls[1:], max(since, calls[0].At+1)
		}
		return rule(r.With(func(r *Record) { r.Calls, r.CallsSince = append(calls, LastCall{who, c.Seq, revision}), since }))
	}
}
