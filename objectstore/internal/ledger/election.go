package ledger

import (
	"context"
	"errors"

	"github.com/blobbus/blobbus/objectstore/internal/jsapi"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// Election decides which BlobServer is the housekeeper. It only saves work: two
// housekeepers at once do no harm.
type Election struct{ *store }

// A Term is the lease on housekeeping.
type Term struct {
	Holder  string `msgpack:"holder"`
	Expires Time   `msgpack:"expires"`

	// Where the background scrub stands, for whoever comes next.
	ScrubAt    Time     `msgpack:"scrub_at"`
	ScrubAfter wire.Key `msgpack:"scrub_after,omitempty"`
}

// Contend takes or renews the lease on housekeeping, unless another holds it,
// and stores what edit makes of it.
func (e Election) Contend(ctx context.Context, holder string, edit func(term *Term, inherited bool)) (won bool, err error) {
	term, revision, err := read[Term](ctx, e.store, HousekeeperKey)
	if err != nil {
		return false, err
	}
	if term == nil {
		term = &Term{}
	}
	if term.Holder != holder && term.Expires > e.now() {
		return false, nil
	}
	edit(term, term.Holder != holder)
	term.Holder = holder
	if _, err = e.write(ctx, HousekeeperKey, term, revision); errors.Is(err, jsapi.ErrMismatch) {
		return false, nil
	}
	return err == nil, err
}

// Housekeeper returns who holds the lease on housekeeping, if anyone.
func (e Election) Housekeeper(ctx context.Context) (string, error) {
	term, _, err := read[Term](ctx, e.store, HousekeeperKey)
	if term == nil || term.Expires <= e.now() {
		return "", err
	}
	return term.Holder, nil
}
