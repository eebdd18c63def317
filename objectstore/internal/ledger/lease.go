package ledger

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore/internal/jsapi"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// A lease keeps the holds that name it. Once ended it never comes back.
type lease struct {
	Expires  Time   `msgpack:"expires"`
	Manifest string `msgpack:"manifest,omitempty"` // the key of a manifest that may list it
	Ended    bool   `msgpack:"ended,omitempty"`
}

func lapsed(id string) error {
	return bus.Errorf(wire.ErrNotFound, "lease %s has lapsed: take a new one and hold again", id)
}

// RenewLease makes a lease last ttl from now, creating it if asked to.
func (l *Ledger) RenewLease(ctx context.Context, id string, ttl time.Duration, create bool) error {
	return l.editLease(ctx, id, create, func(le *lease) { le.Expires = l.Now().Add(ttl) })
}

func (l *Ledger) editLease(ctx context.Context, id string, create bool, edit func(*lease)) error {
	return retry(ctx, func() error {
		le, revision, err := read[lease](ctx, l, leaseTable+id)
		switch {
		case err != nil:
			return err
		case le == nil && create:
			le = &lease{}
		case le == nil || le.Ended:
			return lapsed(id)
		}
		edit(le)
		_, err = l.write(ctx, leaseTable+id, le, revision)
		return err
	})
}

// CheckLease fails if a lease has ended.
func (l *Ledger) CheckLease(ctx context.Context, id string) error {
	le, _, err := read[lease](ctx, l, leaseTable+id)
	if err == nil && (le == nil || le.Ended) {
		return lapsed(id)
	}
	return err
}

// EndLease ends a lease, at once or only if it has run out, and then calls
// release to drop its holds. A lease that a manifest lists stays either way.
func (l *Ledger) EndLease(ctx context.Context, id string, atOnce bool, release func() error) error {
	name := leaseTable + id
	var revision uint64
	ended := false
	err := retry(ctx, func() error {
		le, at, err := read[lease](ctx, l, name)
		if revision, ended = at, le == nil || le.Ended; err != nil || ended || !atOnce && le.Expires > l.Now() {
			return err
		}
		if listed, err := l.fence(ctx, le.Manifest, id); err != nil || listed {
			return err
		}
		revision, err = l.write(ctx, name, lease{Ended: true}, at)
		ended = err == nil
		return err
	})
	if err != nil || !ended {
		return err
	}
	if err := l.reach(ctx, revision); err != nil {
		return err
	}
	if err := release(); err != nil {
		return err
	}
	return l.remove(ctx, name, revision)
}

// fence reports whether a manifest lists a lease. If it does not, it rewrites
// the manifest as it is, so that a paused swap that has checked the lease
// already loses its compare-and-set and checks again.
func (l *Ledger) fence(ctx context.Context, name, id string) (listed bool, err error) {
	if name == "" {
		return false, nil
	}
	m, revision, err := read[manifest](ctx, l, name)
	if err != nil || m == nil || m.Deleted {
		return false, err
	}
	if slices.Contains(m.Leases, id) {
		return true, nil
	}
	_, err = l.write(ctx, name, m, revision)
	return false, err
}

// A Keeper is the lease on housekeeping. It only saves work: two holders at
// once do no harm.
type Keeper struct {
	Holder  string `msgpack:"holder"`
	Expires Time   `msgpack:"expires"`

	// Where the background scrub stands, for whoever comes next.
	ScrubAt    Time     `msgpack:"scrub_at"`
	ScrubAfter wire.Key `msgpack:"scrub_after,omitempty"`
}

// Contend takes or renews the lease on housekeeping, unless another holds it,
// and stores what edit makes of it.
func (l *Ledger) Contend(ctx context.Context, holder string, edit func(k *Keeper, inherited bool)) (won bool, err error) {
	k, revision, err := read[Keeper](ctx, l, KeeperKey)
	if err != nil {
		return false, err
	}
	if k == nil {
		k = &Keeper{}
	}
	if k.Holder != holder && k.Expires > l.Now() {
		return false, nil
	}
	edit(k, k.Holder != holder)
	k.Holder = holder
	if _, err = l.write(ctx, KeeperKey, k, revision); errors.Is(err, jsapi.ErrMismatch) {
		return false, nil
	}
	return err == nil, err
}

// Housekeeper returns who holds the lease on housekeeping, if anyone.
func (l *Ledger) Housekeeper(ctx context.Context) (string, error) {
	k, _, err := read[Keeper](ctx, l, KeeperKey)
	if k == nil || k.Expires <= l.Now() {
		return "", err
	}
	return k.Holder, nil
}
