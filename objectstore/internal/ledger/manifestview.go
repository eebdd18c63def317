package ledger

import (
	"encoding/base64"
	"strings"

	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// Peek returns what the mirror has of a manifest, or the zero one.
func (t Manifests) Peek(n wire.ManifestName) wire.Manifest {
	name := manifestKey(n)
	return view(t.mirror, func(x *index) (m wire.Manifest) {
		if found := x.manifests[name]; found != nil {
			m = found.Manifest
		}
		return m
	})
}

// Of returns the manifests that the mirror has of a job, by name. It includes the
// empty one, of version 0, that an unfinished first swap leaves.
func (t Manifests) Of(job string) map[string]wire.Manifest {
	found := map[string]wire.Manifest{}
	t.each(manifestPrefix(job), func(n wire.ManifestName, m wire.Manifest) { found[n.Name] = m })
	return found
}

// All returns every manifest that the mirror has.
func (t Manifests) All() map[wire.ManifestName]wire.Manifest {
	all := map[wire.ManifestName]wire.Manifest{}
	t.each(manifestTable, func(n wire.ManifestName, m wire.Manifest) {
		if m.Version != 0 {
			all[n] = m
		}
	})
	return all
}

// each visits the manifests whose keys have a prefix, in one state of the mirror.
func (t Manifests) each(prefix string, visit func(wire.ManifestName, wire.Manifest)) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for key, m := range t.index.manifests {
		if strings.HasPrefix(key, prefix) && !m.Deleted {
			job, name, _ := strings.Cut(strings.TrimPrefix(key, manifestTable), ".")
			visit(wire.ManifestName{Job: fromToken(job), Name: fromToken(name)}, m.Manifest)
		}
	}
}

func fromToken(token string) string {
	text, _ := base64.RawURLEncoding.DecodeString(token) // bus.Token wrote it.
	return string(text)
}
