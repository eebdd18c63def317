package ledger

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// The rules are pure functions on a live record. Applying one twice gives what
// applying it once does, so any call may be repeated.

const maxMarks = 16

func hash(text string) uint64 {
	sum := sha256.Sum256([]byte(text))
	return binary.BigEndian.Uint64(sum[:])
}

// NewHold turns a request into a hold.
func NewHold(spec wire.HoldSpec, now Time, revision uint64) Hold {
	h := Hold{Name: spec.Name, Lease: spec.Lease, Receivers: spec.Receivers, At: revision}
	if spec.TTL > 0 {
		h.Expires = now.Add(spec.TTL)
	}
	if spec.Subject != "" {
		h.Subject, h.Since = spec.Subject, now
	}
	return h
}

// Order notes a client's call about a hold, at a revision of the ledger. It
// reports false for a call that was applied already, or that a later one has
// overtaken. A call from before the floor may be either, so it is refused: a
// caller who still wants it asks again, and nobody waits for a late repeat.
func (r *Record) Order(c wire.Caller, hold string, revision uint64) (next *Record, fresh bool, err error) {
	if c.ID == 0 {
		return r, true, nil
	}
	who, marks, floor := c.ID^hash(hold), slices.Clone(r.Marks), r.Floor
	switch i := slices.IndexFunc(marks, func(m Mark) bool { return m.Who == who }); {
	case i >= 0 && marks[i].Seq >= c.Seq:
		return r, false, nil
	case i >= 0:
		marks = slices.Delete(marks, i, i+1)
	case c.Seen < floor:
		return r, false, wire.Behind(max(floor, revision))
	case len(marks) >= maxMarks:
		marks, floor = marks[1:], max(floor, marks[0].At+1)
	}
	return r.With(func(r *Record) { r.Marks, r.Floor = append(marks, Mark{who, c.Seq, revision}), floor }), true, nil
}

// SetHold adds a hold or replaces the one of its name, and ends the retention.
// Acknowledgements already made still count.
func (r *Record) SetHold(h Hold) (*Record, error) {
	holds := slices.Clone(r.Holds)
	switch i := slices.IndexFunc(holds, func(old Hold) bool { return old.Name == h.Name }); {
	case i >= 0:
		if h.Receivers == holds[i].Receivers {
			h.Acked = holds[i].Acked
		}
		holds[i] = h
	case len(holds) >= wire.MaxHolds:
		return nil, wire.Invalid("blob %s has %d holds, which is the limit: release some, or count receivers in one hold", r.Key, len(holds))
	default:
		holds = append(holds, h)
	}
	return r.With(func(r *Record) { r.Holds, r.Idle = holds, 0 }), nil
}

// Join is a put of bytes that are stored already. It never shortens what an
// earlier put was promised under the same name.
func (r *Record) Join(h Hold) (*Record, error) {
	if old, ok := r.Hold(h.Name); ok {
		if old.Expires == 0 && old.Lease == "" {
			h.Expires, h.Lease = 0, ""
		} else if old.Lease == h.Lease && h.Expires != 0 && (old.Expires == 0 || old.Expires > h.Expires) {
			h.Expires = old.Expires
		}
	}
	return r.With(func(r *Record) { r.Shared, r.PutAt = true, max(r.PutAt, h.At) }).SetHold(h)
}

// Drop removes the holds that match. After the last, an artifact's retention
// begins and any other blob is deleted.
func (r *Record) Drop(now Time, match func(Hold) bool) *Record {
	if !slices.ContainsFunc(r.Holds, match) {
		return r
	}
	return r.With(func(r *Record) {
		if r.Holds = slices.DeleteFunc(slices.Clone(r.Holds), match); len(r.Holds) == 0 {
			r.Idle, r.Deleting = now, r.Key.Kind() != wire.Artifact
		}
	})
}

// Release drops the hold of a name, if there is one.
func (r *Record) Release(name string, now Time) *Record {
	return r.Drop(now, func(h Hold) bool { return h.Name == name })
}

// Expire drops the holds that have run out. A pending hold by a stream stays
// until its stream has been searched.
func (r *Record) Expire(now Time) *Record {
	return r.Drop(now, func(h Hold) bool { return h.Expires != 0 && h.Expires <= now && h.Subject == "" })
}

func (r *Record) editHold(name string, edit func(*Hold)) (*Record, error) {
	i := slices.IndexFunc(r.Holds, func(h Hold) bool { return h.Name == name })
	if i < 0 {
		return nil, bus.Errorf(wire.ErrNotFound, "blob %s has no hold %q: it ran out or was released", r.Key, name)
	}
	return r.With(func(r *Record) {
		r.Holds = slices.Clone(r.Holds)
		edit(&r.Holds[i])
	}), nil
}

// Renew moves a hold's expiry. One that a stream has taken over has none.
func (r *Record) Renew(name string, ttl time.Duration, now Time) (*Record, error) {
	return r.editHold(name, func(h *Hold) {
		if h.Stream == "" {
			h.Expires = now.Add(ttl)
		}
	})
}

// Prolong makes a hold that would run out sooner last until a time.
func (r *Record) Prolong(name string, until Time) *Record {
	if h, ok := r.Hold(name); !ok || h.Expires == 0 || h.Expires >= until {
		return r
	}
	next, _ := r.editHold(name, func(h *Hold) { h.Expires = until })
	return next
}

// Bind makes a hold last as long as a message in a stream.
func (r *Record) Bind(name, stream string, created Time, seq uint64) (*Record, error) {
	return r.editHold(name, func(h *Hold) { *h = Hold{Name: name, At: h.At, Stream: stream, Created: created, Sequence: seq} })
}

// Ack counts one receiver, once, and drops the hold with the last of them. A
// hold that counts none lives to its deadline.
func (r *Record) Ack(name, receiver string, now Time) *Record {
	h, ok := r.Hold(name)
	id := hash(receiver)
	if !ok || h.Receivers == 0 || slices.Contains(h.Acked, id) {
		return r
	}
	if len(h.Acked)+1 == h.Receivers {
		return r.Release(name, now)
	}
	next, _ := r.editHold(name, func(h *Hold) { h.Acked = append(slices.Clip(h.Acked), id) })
	return next
}

// Touch restarts the retention of an unheld blob that is read. It spares the
// write if only a sliver of the retention has passed.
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
	return r.Doom()
}

// Doom deletes a blob, whoever holds it.
func (r *Record) Doom() *Record {
	return r.With(func(r *Record) { r.Holds, r.Marks, r.Deleting = nil, nil, true })
}

// Remove is a user's deletion, asked for at a revision of the ledger. It fails
// if anyone but the job holds the blob, unless forced.
func (r *Record) Remove(force bool, revision uint64) (*Record, error) {
	var others []string
	for _, h := range r.Holds {
		if h.Name != wire.JobHold && !force {
			others = append(others, fmt.Sprintf("%q", h.Name))
		}
	}
	if n := len(others); n > 10 {
		others = append(others[:10], fmt.Sprintf("and %d more", n-10))
	}
	if len(others) > 0 {
		return nil, bus.Errorf(wire.ErrHeld, "blob %s is held by %s: release those holds, or force the deletion", r.Key, strings.Join(others, ", "))
	}
	if r.PutAt >= revision {
		return r, nil
	}
	return r.Doom(), nil
}

// Finish drops the job's hold, if it is older than the call to finish.
func (r *Record) Finish(revision uint64, now Time) *Record {
	return r.Drop(now, func(h Hold) bool { return h.Name == wire.JobHold && h.At < revision })
}

// Disown undoes the commit of an upload that its writer gave up, or that turns
// out to be swept, unless others have come to rely on the record.
func (r *Record) Disown(upload string) *Record {
	if r.Born != upload || r.Shared {
		return r
	}
	return r.Doom()
}
