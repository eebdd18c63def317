package ledger

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// Touch restarts the retention of an unheld blob that is read. It spares the
// write if only a hundredth of the retention has passed.
func (r *Record) Touch(retention time.Duration, now Time) *Record {
	if len(r.Holds) > 0 || now < r.Idle.Add(min(retention/100, time.Second)) {
		return r
	}
	return r.With(func(r *Record) { r.Idle = now })
}

// Evict deletes a blob that has had no hold since the given time.
func (r *Record) Evict(idleSince Time) *Record {
	if len(r.Holds) > 0 || r.Idle > idleSince {
		return r
	}
	return MarkDeleted(r)
}

// MarkDeleted deletes a blob, whoever holds it. Its bytes are purged afterwards.
func MarkDeleted(r *Record) *Record {
	return r.With(func(r *Record) { r.Holds, r.Calls, r.Deleting = nil, nil, true })
}

// Remove is a user's deletion, asked for at a revision of the ledger. It fails
// if anyone but the job or those revoked holds the blob, unless forced.
func Remove(force bool, revision uint64, revoked ...string) Change {
	return func(r *Record) (*Record, error) {
		if !r.Live() {
			return r, nil
		}
		if others := holdersBesides(r, revoked); others != "" && !force {
			return nil, bus.Errorf(wire.ErrHeld, "blob %s is held by %s: release those holds, or force the deletion", r.Key, others)
		}
		if r.PutAt >= revision {
			return r, nil
		}
		return r.With(func(r *Record) { r.Holds, r.Deleting, r.Revoked = nil, true, true }), nil
	}
}

func holdersBesides(r *Record, revoked []string) string {
	var names []string
	for _, h := range r.Holds {
		if h.Name != wire.JobHold && !slices.Contains(revoked, h.Name) {
			names = append(names, strconv.Quote(h.Name))
		}
	}
	if n := len(names); n > 10 {
		names = append(names[:10], fmt.Sprintf("and %d more", n-10))
	}
	return strings.Join(names, ", ")
}

// Disown undoes the commit of an upload that its writer gave up, or that turns
// out to be swept, unless others have come to rely on the record.
func Disown(upload string) Change {
	return IfLive(func(r *Record) *Record {
		if r.FirstUpload != upload || r.Shared {
			return r
		}
		return MarkDeleted(r)
	})
}
