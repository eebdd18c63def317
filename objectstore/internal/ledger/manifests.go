package ledger

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore/internal/jsapi"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// Manifests is the ledger's table of manifests.
type Manifests struct{ *store }

type manifest struct {
	wire.Manifest `msgpack:",inline"`
	Token         string `msgpack:"token,omitempty"` // of the swap that wrote it
	Deleted       bool   `msgpack:"deleted,omitempty"`
}

func manifestPrefix(job string) string { return manifestTable + bus.Token(job) + "." }

// Get returns a manifest, or the zero one.
func (t Manifests) Get(ctx context.Context, n wire.ManifestName) (wire.Manifest, error) {
	m, _, err := read[manifest](ctx, t.store, manifestPrefix(n.Job)+bus.Token(n.Name))
	if m == nil {
		return wire.Manifest{}, err
	}
	return m.Manifest, nil
}

// Swap replaces a manifest, and returns the leases that it no longer lists.
func (t Manifests) Swap(ctx context.Context, s wire.Swap) (now wire.Manifest, dropped []string, err error) {
	name := manifestPrefix(s.Job) + bus.Token(s.Name)
	err = retry(ctx, func() error {
		m, revision, err := read[manifest](ctx, t.store, name)
		switch {
		case err != nil:
			return err
		case m != nil && m.Deleted:
			return again(t.remove(ctx, name, revision))
		case m == nil && s.Manifest.Version == 0:
			// Make it first, empty, so that a lease's end has something to fence.
			if revision, err = t.write(ctx, name, manifest{}, 0); err != nil {
				return err
			}
			m = &manifest{}
		case m != nil && m.Token == s.Token:
			now = m.Manifest
			return nil
		case m == nil || m.Version != s.Manifest.Version:
			return bus.Errorf(wire.ErrConflict, "manifest %q of job %q has changed since version %d: read it again", s.Name, s.Job, s.Manifest.Version)
		}
		for _, id := range s.Manifest.Leases {
			if !slices.Contains(m.Leases, id) {
				if err := (Leases{t.store}).edit(ctx, id, false, func(le *lease) { le.Manifest = name }); err != nil {
					return err
				}
			}
		}
		// A version from the ledger's revision is never used twice, even for a
		// manifest that was deleted and made again.
		now = s.Manifest
		now.Version = revision
		dropped = slices.DeleteFunc(m.Leases, func(id string) bool { return slices.Contains(now.Leases, id) })
		_, err = t.write(ctx, name, manifest{Manifest: now, Token: s.Token}, revision)
		return err
	})
	return now, dropped, err
}

// again turns the success of a step that came in between into another try.
func again(err error) error {
	if err == nil {
		return jsapi.ErrMismatch
	}
	return err
}

// Delete deletes a job's manifests that were written up to a
// revision, and returns the leases that they listed.
func (t Manifests) Delete(ctx context.Context, job string, upTo uint64) (dropped []string, err error) {
	for _, name := range t.manifestsOf(job) {
		err := retry(ctx, func() error {
			m, revision, err := read[manifest](ctx, t.store, name)
			if err != nil || m == nil || m.Version >= upTo {
				return err
			}
			if revision, err = t.write(ctx, name, manifest{Deleted: true}, revision); err != nil {
				return err
			}
			dropped = append(dropped, m.Leases...)
			return t.remove(ctx, name, revision)
		})
		if err != nil {
			return dropped, err
		}
	}
	return dropped, nil
}

// EraseDeleted finishes deletions whose BlobServer died half way.
func (t Manifests) EraseDeleted(ctx context.Context) error {
	for name, revision := range t.deletedManifests() {
		if err := t.remove(ctx, name, revision); err != nil {
			return err
		}
	}
	return nil
}
func (t Manifests) manifestsOf(job string) []string {
	return view(t.mirror, func(x *index) []string {
		return slices.DeleteFunc(slices.Collect(maps.Keys(x.manifests)), func(name string) bool {
			return !strings.HasPrefix(name, manifestPrefix(job))
		})
	})
}

func (t Manifests) deletedManifests() map[string]uint64 {
	return view(t.mirror, func(x *index) map[string]uint64 {
		revisions := map[string]uint64{}
		for name, entry := range x.manifests {
			if entry.Deleted {
				revisions[name] = x.revisions[name]
			}
		}
		return revisions
	})
}
