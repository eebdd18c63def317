package naming

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore/internal/catalog"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

const namePrefix = "name/"

// A history is the value of a name's manifest.
type history struct {
	Format   int       `msgpack:"v"`
	Keep     int       `msgpack:"keep,omitempty"`
	Versions []version `msgpack:"versions"` // the current one first
}

type version struct {
	wire.NameVersion `msgpack:",inline"`
	Lease            string `msgpack:"lease"` // it holds the artifact while the manifest lists it
}

// moved returns the history with next as its current version. A move to the
// current artifact renews its hold and makes no new version.
func (h history) moved(next version, keep int) history {
	earlier := h.Versions
	next.Version = 1
	if len(earlier) > 0 {
		current := earlier[0]
		if next.Version = current.Version + 1; current.Key == next.Key {
			next.Version, next.Moved, earlier = current.Version, current.Moved, earlier[1:]
		}
	}
	return history{Format: format, Keep: keep, Versions: slices.Concat([]version{next}, earlier[:min(len(earlier), wire.MaxHistory)])}
}

// leases returns the current version's lease, and those of the kept versions that
// are among the listed ones. The others have ended and cannot come back.
func (h history) leases(listed []string) (ids []string) {
	for i, v := range h.Versions {
		if i == 0 || i <= h.Keep && slices.Contains(listed, v.Lease) {
			ids = append(ids, v.Lease)
		}
	}
	return ids
}

// Names serves the calls about names. It is safe to share.
type Names struct{ Catalog *catalog.Catalog }

// Get describes a name. Its Version is 0 if it does not exist.
func (n Names) Get(ctx context.Context, req wire.NameQuery) (wire.NameInfo, error) {
	m, h, err := n.read(ctx, req.Name)
	if err != nil {
		return wire.NameInfo{}, err
	}
	return n.describe(req.Name, m.Version, h), nil
}

// read asks the ledger's leader, and then brings the mirror up to date, so that
// it has the records of all the versions.
func (n Names) read(ctx context.Context, name string) (m wire.Manifest, h history, err error) {
	if err = wire.CheckArtifactName(name); err == nil {
		m, err = n.Catalog.Ledger.Manifests.Get(ctx, manifestOf(namePrefix+name))
	}
	if err == nil && m.Version > n.Catalog.Ledger.Revision() {
		_, err = n.Catalog.Ledger.Sync(ctx)
	}
	if err == nil {
		h, err = decode[history]("name "+name, m)
	}
	return m, h, err
}

func (n Names) describe(name string, revision uint64, h history) wire.NameInfo {
	info := wire.NameInfo{Name: name, Keep: h.Keep, Revision: revision}
	for i, v := range h.Versions {
		switch r := n.Catalog.Ledger.View.Peek(v.Key).Record; {
		case !r.Live():
			v.State = wire.VersionDeleted
		case r.Lost:
			v.State = wire.VersionLost
		case len(r.Holds) == 0:
			v.State, v.DeleteAt = wire.VersionUnheld, r.Info(n.Catalog.Ledger.Policy).DeleteAt
		default:
			v.State = wire.VersionHeld
		}
		if i == 0 {
			info.NameVersion = v.NameVersion
		} else {
			info.History = append(info.History, v.NameVersion)
		}
	}
	return info
}

// List returns the names that follow req.Name, as many as fit an answer.
func (n Names) List(ctx context.Context, req wire.NameQuery) (page wire.NamePage, err error) {
	if _, err := n.Catalog.Ledger.Sync(ctx); err != nil {
		return page, err
	}
	room := int(min(n.Catalog.Buckets.Layout.MaxPayload, 1<<20) / 2)
	manifests := n.Catalog.Ledger.Manifests.Of(reservedJob)
	for _, key := range slices.Sorted(maps.Keys(manifests)) {
		m := manifests[key]
		name, isName := strings.CutPrefix(key, namePrefix)
		if !isName || name <= req.Name || m.Version == 0 {
			continue
		}
		h, err := decode[history]("name "+name, m)
		if err != nil {
			return page, err
		}
		h.Versions = h.Versions[:min(len(h.Versions), 1)]
		info := n.describe(name, m.Version, h)
		data, err := bus.Marshal(info)
		if room -= len(data); err != nil || room < 0 && len(page.Names) > 0 {
			page.More = true
			return page, err
		}
		page.Names = append(page.Names, info)
	}
	return page, nil
}

// Move moves or removes a name.
func (n Names) Move(ctx context.Context, req wire.Move) (info wire.NameInfo, err error) {
	if req.Keep < 0 || req.Keep > wire.MaxHistory {
		return info, wire.Invalid("a name cannot keep %d earlier versions: use 0 to %d", req.Keep, wire.MaxHistory)
	}
	info, err = n.move(ctx, req)
	if errors.Is(err, wire.ErrConflict) {
		// The winner may have been a repeat of this very call.
		info, err = n.move(ctx, req)
	}
	if err == nil {
		b := n.Catalog.API.Bus
		_ = bus.Publish(b, wire.NameSubject(b, req.Name), wire.NameQuery{Name: req.Name}) // Followers also poll.
	}
	return info, err
}

func (n Names) move(ctx context.Context, req wire.Move) (wire.NameInfo, error) {
	m, h, err := n.read(ctx, req.Name)
	switch {
	case err != nil:
		return wire.NameInfo{}, err
	case req.Key.IsZero() && m.Version == 0, slices.ContainsFunc(h.Versions, func(v version) bool { return v.Lease == req.Lease }):
		return n.describe(req.Name, m.Version, h), nil // It was done already.
	case m.Version != req.Revision:
		return wire.NameInfo{}, bus.Errorf(wire.ErrConflict, "name %q has changed since it was read: read it again", req.Name)
	case req.Key.IsZero():
		return wire.NameInfo{Name: req.Name}, remove(ctx, n.Catalog, namePrefix+req.Name, m.Version)
	}
	next, err := n.newVersion(ctx, req)
	if err != nil {
		return wire.NameInfo{}, err
	}
	h = h.moved(next, req.Keep)
	revision, dropped, err := swap(ctx, n.Catalog, namePrefix+req.Name, m.Version, h, h.leases(m.Leases))
	if err != nil {
		return wire.NameInfo{}, err
	}
	n.Catalog.EndUnlisted(ctx, dropped)
	return n.describe(req.Name, revision, h), nil
}

// newVersion checks that the artifact is held for the name, and describes it.
func (n Names) newVersion(ctx context.Context, req wire.Move) (version, error) {
	if req.Key.Kind() != wire.Artifact || !wire.IsID(req.Lease) {
		return version{}, wire.Invalid("a name needs an artifact and a lease, not %s and %.64q", req.Key, req.Lease)
	}
	r, err := n.Catalog.Get(ctx, req.Key)
	if err != nil {
		return version{}, err
	}
	if r.Lost {
		return version{}, wire.Lost(req.Key)
	}
	if h, _ := r.Hold(wire.NameHold(req.Name, req.Lease)); h.Lease != req.Lease || h.Expires != 0 {
		return version{}, bus.Errorf(wire.ErrExpired, "the hold on %s for name %q ended before the name could move: try again", req.Key, req.Name)
	}
	_, folder, err := readFolder(ctx, n.Catalog, req.Key)
	v := wire.NameVersion{Key: r.Key, Size: r.Size, Label: r.Label, Folder: folder.Info, Moved: n.Catalog.Ledger.Now().Std()}
	return version{NameVersion: v, Lease: req.Lease}, err
}
