package ledger

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// Leases is the ledger's table of leases.
type Leases struct{ *store }

// A lease keeps the holds that name it. Once ended it never comes back.
type lease struct {
	Expires  Time   `msgpack:"expires"`
	Manifest string `msgpack:"manifest,omitempty"` // the key of a manifest that may list it
	Ended    bool   `msgpack:"ended,omitempty"`
}

func lapsed(id string) error {
	return bus.Errorf(wire.ErrNotFound, "lease %s has lapsed: take a new one and hold again", id)
}

// Renew makes a lease last ttl from now, creating it if asked to.
func (l Leases) Renew(ctx context.Context, id string, ttl time.Duration, create bool) error {
	return l.edit(ctx, id, create, func(le *lease) { le.Expires = l.now().Add(ttl) })
}

func (l Leases) edit(ctx context.Context, id string, create bool, change func(*lease)) error {
	return retry(ctx, func() error {
		le, revision, err := read[lease](ctx, l.store, leaseTable+id)
		switch {
		case err != nil:
			return err
		case le == nil && create:
			le = &lease{}
		case le == nil || le.Ended:
			return lapsed(id)
		}
		change(le)
		_, err = l.write(ctx, leaseTable+id, le, revision)
		return err
	})
}

// Check fails if a lease has ended.
func (l Leases) Check(ctx context.Context, id string) error {
	le, _, err := read[lease](ctx, l.store, leaseTable+id)
	if err == nil && (le == nil || le.Ended) {
		return lapsed(id)
	}
	return err
}

// End ends a lease, at once or only if it has run out, and then calls
// release to drop its holds. A lease that a manifest lists stays either way.
func (l Leases) End(ctx context.Context, id string, atOnce bool, release func() error) error {
	name := leaseTable + id
	var revision uint64
	ended := false
	err := retry(ctx, func() error {
		le, at, err := read[lease](ctx, l.store, name)
		revision, ended = at, le == nil || le.Ended
		if err != nil || ended || !atOnce && le.Expires > l.now() {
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
func (l Leases) fence(ctx context.Context, name, id string) (listed bool, err error) {
	if name == "" {
		return false, nil
	}
	m, revision, err := read[manifest](ctx, l.store, name)
	if err != nil || m == nil || m.Deleted {
		return false, err
	}
	if slices.Contains(m.Leases, id) {
		return true, nil
	}
	_, err = l.write(ctx, name, m, revision)
	return false, err
}

// Due returns the leases that seem to have run out, with those that
// holds name but the ledger does not have.
func (l Leases) Due(now Time) []string {
	return view(l.mirror, func(x *index) (ids []string) {
		for name, le := range x.leases {
			id := strings.TrimPrefix(name, leaseTable)
			if listing := x.manifests[le.Manifest]; le.Expires <= now && (listing == nil || !slices.Contains(listing.Leases, id)) {
				ids = append(ids, id)
			}
		}
		for id := range x.byLease {
			if x.leases[leaseTable+id] == nil {
				ids = append(ids, id)
			}
		}
		return ids
	})
}
