package ledger

import (
	"context"
	"errors"
	"time"

	"github.com/blobbus/blobbus/objectstore/internal/jsapi"
)

// A claim settles the race between a commit and the removal of its upload as
// an orphan, at no cost to a commit that meets none:
//
//	remover: write the claim, look for a record, doom the claim, purge, erase the claim
//	commit:  write the record, look for a claim, write the meta message
//
// Each writes before it looks, so one at least sees the other. A commit that
// sees an open claim races the remover for it by compare-and-set. One that sees
// none because it is erased already finds its chunks gone when it writes the
// meta message.
type claim struct {
	Bucket string     `msgpack:"bucket"`
	State  claimState `msgpack:"state"`
}

type claimState string

const (
	claimOpen   claimState = "open"
	claimDoomed claimState = "doomed"
	claimKept   claimState = "kept"
)

// Keep is called when a record names an upload, before anyone relies on it. It
// reports false if the upload is being removed.
func (l *Ledger) Keep(ctx context.Context, upload string) (kept bool, err error) {
	name := claimTable + upload
	if l.unclaimed(ctx, upload) {
		return true, nil
	}
	err = retry(ctx, func() error {
		c, revision, err := read[claim](ctx, l, name)
		if kept = c == nil || c.State != claimDoomed; err != nil || c == nil || c.State != claimOpen {
			return err
		}
		_, err = l.write(ctx, name, claim{c.Bucket, claimKept}, revision)
		return err
	})
	return kept, err
}

// unclaimed spares Keep its read. Once the mirror has reached the write that
// named the upload, it has every claim that came before, and the remover of a
// later one will see the record.
func (m *Mirror) unclaimed(ctx context.Context, upload string) bool {
	owner := m.Owner(upload)
	if owner.Record == nil {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Millisecond)
	defer cancel()
	_ = m.reach(ctx, owner.Revision) // The view below checks for itself.
	return view(m, func(x *index) bool {
		return m.cursor >= max(owner.Revision, m.whole) && x.revisions[claimTable+upload] == 0
	})
}

// RemoveOrphan calls purge unless a record names the upload or comes to name
// it. It also finishes the work of a remover that died.
func (l *Ledger) RemoveOrphan(ctx context.Context, bucket, upload string, purge func() error) (removed bool, err error) {
	name := claimTable + upload
	c, revision, err := read[claim](ctx, l, name)
	if err != nil {
		return false, err
	}
	if c == nil {
		c = &claim{bucket, claimOpen}
		revision, err = l.write(ctx, name, c, 0)
	}
	if err == nil && c.State == claimOpen {
		if err = l.reach(ctx, revision); err != nil {
			return false, err
		}
		if c.State = claimDoomed; l.mayName(upload) {
			c.State = claimKept
		}
		revision, err = l.write(ctx, name, c, revision)
	}
	if errors.Is(err, jsapi.ErrMismatch) {
		return false, nil // Someone else decided; a later sweep erases the claim.
	}
	if removed = err == nil && c.State == claimDoomed; removed {
		err = purge()
	}
	if err != nil {
		return false, err
	}
	return removed, l.remove(ctx, name, revision)
}
