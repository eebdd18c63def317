package ledger

import (
	"context"
	"encoding/base64"
	"strings"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// Peek returns what the mirror has of a manifest, or the zero one.
func (t Manifests) Peek(n wire.ManifestName) wire.Manifest {
	name := manifestPrefix(n.Job) + bus.Token(n.Name)
	return view(t.mirror, func(x *index) (m wire.Manifest) {
		if found := x.manifests[name]; found != nil {
			m = found.Manifest
		}
		return m
	})
}

// Of returns the manifests that the mirror has of a job, by name.
func (t Manifests) Of(job string) map[string]wire.Manifest {
	prefix := manifestPrefix(job)
	return view(t.mirror, func(x *index) map[string]wire.Manifest {
		found := map[string]wire.Manifest{}
		for key, m := range x.manifests {
			if token, ok := strings.CutPrefix(key, prefix); ok && !m.Deleted {
				if name, err := base64.RawURLEncoding.DecodeString(token); err == nil {
					found[string(name)] = m.Manifest
				}
			}
		}
		return found
	})
}

// Remove deletes one manifest if it is still at a version, and returns the leases
// that it listed.
func (t Manifests) Remove(ctx context.Context, n wire.ManifestName, version uint64) (dropped []string, err error) {
	name := manifestPrefix(n.Job) + bus.Token(n.Name)
	err = retry(ctx, func() error {
		m, revision, err := read[manifest](ctx, t.store, name)
		switch {
		case err != nil || m == nil || m.Deleted:
			return err
		case m.Version != version:
			return bus.Errorf(wire.ErrConflict, "manifest %q has changed since version %d: read it again", n.Name, version)
		}
		if err = t.markDeleted(ctx, name, m, revision); err == nil {
			dropped = m.Leases
		}
		return err
	})
	return dropped, err
}
