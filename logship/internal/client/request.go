package client

import (
	"cmp"
	"encoding/base64"
	"strings"
	"time"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/logship/internal/wire"
)

// A Request is a query, and what only the client needs to know of it.
type Request struct {
	wire.Query
	Cursor   string
	Position string // the token of Query.In
	// Started, if set, is called when a follow of several workers is under way.
	// With no workers, no batch would show that.
	Started func()
}

// A continuation is the cursor of a search or a merge that its limit stopped.
type continuation struct {
	// The range stays that of the first page, even if it was "the last 10 minutes".
	Since string `msgpack:"s,omitempty"`
	Until string `msgpack:"u,omitempty"`
	// Places has the workers that a search has not finished, with nil for those
	// that it has not begun.
	Places map[string]*place `msgpack:"p,omitempty"`
	// A merge has reached Time, and sent so many Lines at that time.
	Time  int64 `msgpack:"t,omitempty"`
	Lines int   `msgpack:"n,omitempty"`
}

const continuationVersion = "next1."

func (c continuation) String() string {
	data, _ := bus.Marshal(c) // It holds only numbers and text.
	return continuationVersion + base64.RawURLEncoding.EncodeToString(data)
}

// prepare completes and checks the query, and returns where it is to go on.
func (r *Request) prepare() (from continuation, err error) {
	if r.Cursor != "" && (r.Op == wire.OpScan || r.Op == wire.OpMerge) {
		encoded, ok := strings.CutPrefix(r.Cursor, continuationVersion)
		data, err := base64.RawURLEncoding.DecodeString(encoded)
		if !ok || err != nil || bus.Unmarshal(data, &from) != nil || (from.Places != nil) != (r.Op == wire.OpScan) {
			return from, wire.Invalidf("the cursor is not valid: pass the one that ended the same search")
		}
		r.Since, r.Until = from.Since, from.Until
	}
	r.Pin(time.Now())
	from.Since, from.Until = r.Since, r.Until
	r.In, err = wire.ParsePosition(r.Position)
	if err = cmp.Or(err, r.Check()); r.Pattern == nil {
		r.Above, r.Below = 0, 0
	}
	return from, err
}
