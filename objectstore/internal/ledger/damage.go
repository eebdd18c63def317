package ledger

import (
	"context"
	"time"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// DamageKey is where the ledger notes that it has lost entries.
const DamageKey = "damage"

// missingAfter is how long NATS must say that the ledger's stream does not exist
// before that is believed. A cluster says so for a moment while it forms.
const missingAfter = time.Second

// A Damage is the note that the ledger has lost entries. Any record from before
// At may then lack a hold, so none is deleted until an operator has looked.
// The zero Damage means that the ledger is sound.
type Damage struct {
	Since Time   `msgpack:"since,omitempty"` // when the first loss was found
	At    Time   `msgpack:"at,omitempty"`    // when the latest was
	Cause string `msgpack:"cause,omitempty"` // what was found first
	// Revision is the ledger's before the latest loss was noted.
	Revision uint64 `msgpack:"revision,omitempty"`
	Rebuilt  bool   `msgpack:"rebuilt,omitempty"`
}

// Rebuilding reports whether some objects may still lack their record.
func (d Damage) Rebuilding() bool { return d.At != 0 && !d.Rebuilt }

// Health reads and writes the note of damage.
type Health struct{ *store }

// Damage returns the note as the mirror has it.
func (h Health) Damage() Damage { return view(h.mirror, func(x *index) Damage { return x.damage }) }

// Report notes a loss, and so starts a rebuild, or starts it over.
func (h Health) Report(ctx context.Context, cause string) error {
	revision, err := h.sync(ctx)
	if err != nil {
		return err
	}
	err = h.edit(ctx, func(d Damage) (Damage, error) {
		if d.At == 0 {
			d.Since, d.Cause = h.now(), cause
		}
		d.At, d.Revision, d.Rebuilt = h.now(), revision, false
		return d, nil
	})
	if err == nil {
		h.log.Warn(`the ledger is damaged; nothing stored before now is deleted until an operator runs "blobbus recovered --release"`, "cause", cause)
	}
	return err
}

// ReportOnce is Report for a loss that a rebuild under way is expected to meet.
func (h Health) ReportOnce(ctx context.Context, cause string) error {
	if h.Damage().Rebuilding() {
		return nil
	}
	return h.Report(ctx, cause)
}

// MarkRebuilt ends the rebuild that began with the given note, unless there has
// been a new loss since.
func (h Health) MarkRebuilt(ctx context.Context, began Damage) error {
	return h.edit(ctx, func(d Damage) (Damage, error) {
		d.Rebuilt = d.Rebuilt || d.At == began.At
		return d, nil
	})
}

// Clear removes the note on an operator's word, given at a revision of the ledger.
// It calls endLostLeases first, since a lost lease would report the damage again.
func (h Health) Clear(ctx context.Context, revision uint64, endLostLeases func() error) error {
	return h.edit(ctx, func(d Damage) (Damage, error) {
		switch {
		case d.Rebuilding():
			return d, ErrRebuilding
		case d.At != 0 && d.Revision >= revision:
			return d, bus.Errorf(wire.ErrConflict, "the ledger was damaged again meanwhile: check the recovered blobs, and release them again")
		}
		return Damage{}, endLostLeases()
	})
}

// ErrRebuilding refuses a call whose answer would be incomplete during a rebuild.
var ErrRebuilding = bus.Errorf(wire.ErrUnavailable, "the ledger was damaged and its records are being rebuilt: try again shortly")

func (h Health) edit(ctx context.Context, change func(Damage) (Damage, error)) error {
	return retry(ctx, func() error {
		old, revision, err := read[Damage](ctx, h.store, DamageKey)
		if err != nil {
			return err
		}
		if old == nil {
			old = &Damage{}
		}
		next, err := change(*old)
		if err == nil && next != *old {
			_, err = h.write(ctx, DamageKey, next, revision)
		}
		return err
	})
}

// Missing returns an error if the ledger's stream has gone.
func (h Health) Missing() error {
	if since := h.missingSince.Load(); since == nil || time.Since(*since) < missingAfter {
		return nil
	}
	return bus.Errorf(wire.ErrDamaged, "the ledger's stream %s is missing, so blobs can only be read: restore it from a back-up, or restart a BlobServer to rebuild it", h.stream)
}

// LostByNATS returns a number that changes whenever NATS finds messages of the
// ledger's stream unreadable on its disk, and is zero if it never has.
func (h Health) LostByNATS(ctx context.Context) (uint64, error) {
	var info struct {
		State struct {
			Lost struct {
				Sequences []uint64 `json:"msgs"`
				Bytes     uint64   `json:"bytes"`
			} `json:"lost"`
		} `json:"state"`
	}
	err := h.api.Do(ctx, "STREAM.INFO."+h.stream, nil, &info)
	sum := info.State.Lost.Bytes
	for _, seq := range info.State.Lost.Sequences {
		sum += seq
	}
	return sum, err
}
