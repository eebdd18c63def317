package ledger

import (
	"errors"
	"slices"

	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// A blob's first copy is its writer's upload, which the commit records as Local.
// Every later copy, be it the HA copy or a repair, takes these steps:
//
//	written ──StageCopy──► staged ──AttachCopy──► attached (Local or HA)
//	                          └─────WithdrawCopy─► no longer in the record
//
// Staging protects the upload from the sweep while its meta message is written.
// Readers use a copy only once it is attached.
//
// Each rule takes the record that its caller had seen. If the attached copies
// have changed since, what the caller learnt about them no longer applies.

// ErrRaced means that another BlobServer, or a deletion, changed a record first.
var ErrRaced = errors.New("the record changed")

// Copies returns the copies that readers may use, the local one first.
func (r *Record) Copies() []wire.Location { return present(r.Local, r.HA) }

// Uploads returns every copy that the record keeps from the sweep.
func (r *Record) Uploads() []wire.Location { return present(r.Local, r.HA, r.Staged) }

func present(locations ...*wire.Location) (found []wire.Location) {
	for _, l := range locations {
		if l != nil {
			found = append(found, *l)
		}
	}
	return found
}

// Names reports whether r, which may be nil, keeps an upload.
func (r *Record) Names(upload string) bool {
	return r != nil && slices.ContainsFunc(r.Uploads(), func(l wire.Location) bool { return l.Upload == upload })
}

// AwaitsCopy reports whether the blob is not yet as safe as was asked. With no
// HA tier, that means only that it must leave memory.
func (r *Record) AwaitsCopy(hasHA bool) bool {
	if !r.Live() || !r.Durable || r.Lost || r.HA != nil {
		return false
	}
	return hasHA || wire.InMemory(r.Local.Bucket)
}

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
		return r.With(func(r *Record) { r.Staged = &loc }), nil
	}
}

// AttachCopy makes the staged copy, which has been verified, the record's copy
// in its tier. With dropHA it also gives up an HA copy that is known to be bad.
func AttachCopy(seen *Record, loc wire.Location, dropHA bool) Change {
	return func(r *Record) (*Record, error) {
		if !SameCopies(r, seen) || uploadOf(r.Staged) != loc.Upload {
			return nil, ErrRaced
		}
		return r.With(func(r *Record) {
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
		return r.With(func(r *Record) { r.Staged = nil })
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
// the same bytes repairs the blob.
func MarkLost(seen *Record) Change {
	return IfLive(func(r *Record) *Record {
		if !SameCopies(r, seen) || r.Lost {
			return r
		}
		return r.With(func(r *Record) { r.Lost, r.Staged = true, nil })
	})
}
