package ledger

import (
	"errors"
	"slices"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// A blob's first copy is its writer's upload, which the commit records as Local.
// Every later copy, be it the HA copy or a repair, takes these steps:
//
//	written ──StageCopy──► staged ──AttachCopy──► attached (Local or HA)
//	                          │                      │ replaced
//	                          └──WithdrawCopy──► retired ──ForgetCopy──► gone
//
// Staging protects the upload from the sweep while its meta message is written.
// Readers use a copy only once it is attached. A retired copy never comes back,
// and stays in the record until it is purged. So a record names every upload that
// has a meta message, and one that it does not name proves damage to the ledger.
//
// Each rule takes the record that its caller had seen. If the attached copies
// have changed since, what the caller learnt about them no longer applies.

// ErrRaced means that another BlobServer, or a deletion, changed a record first.
var ErrRaced = errors.New("the record changed")

var errRetired = bus.Errorf(wire.ErrLost, "the upload was given up and is being purged: put the blob again")

// Copies returns the copies that readers may use, the local one first.
func (r *Record) Copies() []wire.Location { return present(r.Local, r.HA) }

// Uploads returns every copy that the record names, in any state.
func (r *Record) Uploads() []wire.Location {
	return append(present(r.Local, r.HA, r.Staged), r.Retired...)
}

func present(locations ...*wire.Location) (found []wire.Location) {
	for _, l := range locations {
		if l != nil {
			found = append(found, *l)
		}
	}
	return found
}

// Names reports whether r, which may be nil, has a copy with this upload.
func (r *Record) Names(upload string) bool {
	return r != nil && slices.ContainsFunc(r.Uploads(), isUpload(upload))
}

func isUpload(upload string) func(wire.Location) bool {
	return func(l wire.Location) bool { return l.Upload == upload }
}

// rearrange is [Record.With] that retires each copy which edit takes out.
func rearrange(r *Record, edit func(*Record)) *Record {
	next := r.With(edit)
	for _, old := range r.Uploads() {
		if !next.Names(old.Upload) {
			next.Retired = append(slices.Clip(next.Retired), wire.Location{Bucket: old.Bucket, Upload: old.Upload})
		}
	}
	return next
}

// AwaitsCopy reports whether the blob is not yet as safe as was asked. With no
// HA tier, that means only that it must leave memory.
func (r *Record) AwaitsCopy(hasHA bool) bool {
	if !r.Live() || !r.Durable || r.Lost || r.HA != nil {
		return false
	}
	return hasHA || wire.InMemory(r.Local.Bucket)
}

// AwaitsRepair reports whether a copy is still to be made, attached or, after a
// recovery, verified.
func (r *Record) AwaitsRepair(hasHA bool) bool {
	return r.AwaitsCopy(hasHA) || r.Live() && (r.Staged != nil || !r.Verified && !r.Lost && r.Recovered())
}

// AwaitsPurge reports whether the record names copies that nobody needs.
func (r *Record) AwaitsPurge() bool { return r.Deleting || len(r.Retired) > 0 }

// SameCopies reports whether r is live and has the attached copies of seen.
func SameCopies(r, seen *Record) bool {
	return r.Live() && uploadOf(r.Local) == uploadOf(seen.Local) && uploadOf(r.HA) == uploadOf(seen.HA)
}

func uploadOf(l *wire.Location) string {
	if l == nil {
		return ""
	}
	return l.Upload
}

// StageCopy notes a new copy, in place of any other that was staged.
func StageCopy(seen *Record, loc wire.Location) Change {
	return func(r *Record) (*Record, error) {
		if !SameCopies(r, seen) {
			return nil, ErrRaced
		}
		if slices.ContainsFunc(r.Retired, isUpload(loc.Upload)) {
			return nil, errRetired
		}
		return rearrange(r, func(r *Record) { r.Staged = &loc }), nil
	}
}

// IsStaged reports whether r, which may be nil, is live and has this copy staged.
func IsStaged(r *Record, loc wire.Location) bool { return r.Live() && uploadOf(r.Staged) == loc.Upload }

// AttachCopy makes the staged copy, which has been verified, the record's copy
// in its tier. With dropHA it also gives up an HA copy that is known to be bad.
func AttachCopy(seen *Record, loc wire.Location, dropHA bool) Change {
	return func(r *Record) (*Record, error) {
		if !SameCopies(r, seen) || !IsStaged(r, loc) {
			return nil, ErrRaced
		}
		return rearrange(r, func(r *Record) {
			r.Size, r.Head, r.Staged, r.Verified, r.Lost = seen.Size, seen.Head, nil, true, false
			if dropHA {
				r.HA = nil
			}
			if wire.TierOf(loc.Bucket) == wire.HATier {
				r.HA, r.Copier = &loc, ""
			} else {
				r.Local, r.Shared = &loc, true
			}
		}), nil
	}
}

// WithdrawCopy gives up a staged copy.
func WithdrawCopy(upload string) Change {
	return IfLive(func(r *Record) *Record {
		if r.Staged == nil || r.Staged.Upload != upload {
			return r
		}
		return rearrange(r, func(r *Record) { r.Staged = nil })
	})
}

// MakeDurable has a blob get an HA copy, if it has none.
func MakeDurable(r *Record) *Record {
	if r.Durable {
		return r
	}
	return r.With(func(r *Record) { r.Durable = true })
}

// RetireCopy gives up a copy that the record has never had, provided that the
// record has a copy of its own in that tier.
func RetireCopy(seen *Record, loc wire.Location) Change {
	return IfLive(func(r *Record) *Record {
		if !SameCopies(r, seen) || r.Lost || r.Names(loc.Upload) || r.HA == nil && wire.TierOf(loc.Bucket) == wire.HATier {
			return r
		}
		return r.With(func(r *Record) { r.Retired = append(slices.Clip(r.Retired), loc) })
	})
}

// ForgetCopy notes that a retired copy has been purged.
func ForgetCopy(upload string) Change {
	return IfLive(func(r *Record) *Record {
		if !slices.ContainsFunc(r.Retired, isUpload(upload)) {
			return r
		}
		return r.With(func(r *Record) { r.Retired = slices.DeleteFunc(slices.Clone(r.Retired), isUpload(upload)) })
	})
}

// MarkVerified notes that every attached copy matches the digest.
func MarkVerified(seen *Record) Change {
	return IfLive(func(r *Record) *Record {
		if !SameCopies(r, seen) || r.Verified && !r.Lost {
			return r
		}
		return r.With(func(r *Record) { r.Verified, r.Lost = true, false })
	})
}

// MarkLost notes that no copy is good. The record keeps its holds and what is
// left of its copies: readers are told why they get nothing, and a new put of
// the same bytes repairs the blob. A staged copy may be such a put's, so it is
// given up only if it is still there when the blob is found lost again.
func MarkLost(seen *Record) Change {
	return IfLive(func(r *Record) *Record {
		switch {
		case !SameCopies(r, seen):
		case !r.Lost:
			return r.With(func(r *Record) { r.Lost = true })
		case seen.Lost && seen.Staged != nil && uploadOf(r.Staged) == seen.Staged.Upload:
			return rearrange(r, func(r *Record) { r.Staged = nil })
		}
		return r
	})
}
