package ledger

import (
	"cmp"
	"context"
	"errors"

	"github.com/blobbus/blobbus/objectstore/internal/jsapi"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// Election decides which BlobServer is the housekeeper. It only saves work: two
// housekeepers at once do no harm.
//
// The term is the ledger's first entry, and is rewritten twice a second. So it is
// also where a purge, a truncation or a restore of the ledger shows first.
type Election struct {
	health Health

	// One goroutine at a time contends, and it alone uses these.
	latestRevision uint64 // of the latest term that was met
	latestExpiry   Time
	reconnects     uint64 // when NATS was last asked what it has lost
	loss           string // found, and not yet reported
}

// A Term is the lease on housekeeping.
type Term struct {
	Holder  string `msgpack:"holder"`
	Expires Time   `msgpack:"expires"`

	// Where the background scrub stands, for whoever comes next.
	ScrubAt    Time     `msgpack:"scrub_at"`
	ScrubAfter wire.Key `msgpack:"scrub_after,omitempty"`

	// Trouble says why the holder's sweeps keep failing, for any BlobServer's status.
	Trouble string `msgpack:"trouble,omitempty"`
	// LostByNATS is the value of [Health.LostByNATS] that was last reported.
	LostByNATS uint64 `msgpack:"lost,omitempty"`
}

// Contend takes or renews the lease on housekeeping, unless another holds it,
// and stores what edit makes of it.
func (e *Election) Contend(ctx context.Context, holder string, edit func(term *Term, inherited bool)) (won bool, err error) {
	term, revision, err := read[Term](ctx, e.health.store, HousekeeperKey)
	if err != nil {
		return false, err
	}
	if term == nil {
		term = &Term{}
	}
	// Revisions start again in a ledger that was made anew, and times do not.
	wentBack := revision < e.latestRevision && term.Expires < e.latestExpiry
	if !wentBack {
		e.latestRevision, e.latestExpiry = revision, term.Expires
	}
	if term.Holder != holder && term.Expires > e.health.now() {
		return false, nil
	}
	reconnects, lost := e.health.api.Bus.Conn().Stats().Reconnects, uint64(0)
	if term.Holder != holder || reconnects != e.reconnects {
		if lost, err = e.health.LostByNATS(ctx); err != nil {
			return false, err
		}
	}
	unreadable := lost != 0 && lost != term.LostByNATS
	edit(term, term.Holder != holder)
	term.Holder, term.LostByNATS = holder, cmp.Or(lost, term.LostByNATS)

	// A leader without a quorum can answer a read wrongly, so a loss is believed
	// only once the compare-and-set has confirmed the read.
	written, err := e.health.write(ctx, HousekeeperKey, term, revision)
	switch {
	case errors.Is(err, jsapi.ErrMismatch):
		return false, nil
	case err != nil:
		return false, err
	case unreadable:
		e.loss = "NATS found entries of it unreadable on its disk"
	case wentBack || revision == 0 && written > 1:
		e.loss = "its stream was purged, cut short, deleted or restored"
	}
	e.latestRevision, e.latestExpiry, e.reconnects = written, term.Expires, reconnects
	if e.loss != "" {
		if err := e.health.Report(ctx, e.loss); err != nil {
			return false, err
		}
		e.loss = ""
	}
	return true, nil
}

// Current returns the lease on housekeeping, which is zero if nobody holds it.
func (e *Election) Current(ctx context.Context) (Term, error) {
	term, _, err := read[Term](ctx, e.health.store, HousekeeperKey)
	if term == nil || term.Expires <= e.health.now() {
		return Term{}, err
	}
	return *term, nil
}
