// Package naming keeps names and folders, which are both manifests in the ledger.
//
// A name's manifest has its versions, and lists one lease for each version that
// it holds. A folder's manifest lists the lease under which its files are held,
// and lasts as long as the folder's tree.
//
// These manifests belong to the job with the empty name, which no call can name.
// A BlobServer of the first release therefore never changes or deletes one, yet
// it honours the leases that they list, as it does for any manifest.
package naming

import (
	"context"
	"errors"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore/internal/catalog"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// format is the version of the manifests' values.
const format = 1

const reservedJob = ""

func manifestOf(name string) wire.ManifestName {
	return wire.ManifestName{Job: reservedJob, Name: name}
}

// decode reads a manifest's value, which begins with its format.
func decode[T any](what string, m wire.Manifest) (value T, err error) {
	if m.Version == 0 {
		return value, nil
	}
	var header struct {
		Format int `msgpack:"v"`
	}
	if err = bus.Unmarshal(m.Value, &header); err == nil && header.Format == format {
		err = bus.Unmarshal(m.Value, &value)
	}
	switch {
	case err != nil:
		return value, bus.Errorf(bus.ErrVersion, "the ledger's entry for %s is unreadable (%w): restore it", what, err)
	case header.Format != format:
		return value, bus.Errorf(bus.ErrVersion, "the ledger's entry for %s has format %d and this Blobbus knows format %d: upgrade it", what, header.Format, format)
	}
	return value, nil
}

// swap replaces a manifest, and returns its new version and the leases that it
// no longer lists.
func swap(ctx context.Context, cat *catalog.Catalog, name string, version uint64, value any, leases []string) (now uint64, dropped []string, err error) {
	data, err := bus.Marshal(value)
	if err != nil {
		return 0, nil, err
	}
	m, dropped, err := cat.Ledger.Manifests.Swap(ctx, wire.Swap{
		ManifestName: manifestOf(name), Manifest: wire.Manifest{Version: version, Value: data, Leases: leases}, Token: wire.NewID(),
	})
	return m.Version, dropped, err
}

// remove deletes a manifest that is still at a version, and drops its holds.
func remove(ctx context.Context, cat *catalog.Catalog, name string, version uint64) error {
	dropped, err := cat.Ledger.Manifests.Remove(ctx, manifestOf(name), version)
	cat.EndUnlisted(ctx, dropped)
	return err
}

// Sweep lets go of the files of folders whose tree has been deleted. It also
// removes the empty manifest that a failed first write leaves.
func Sweep(ctx context.Context, cat *catalog.Catalog) error {
	var errs []error
	for name, m := range cat.Ledger.Manifests.Of(reservedJob) {
		var err error
		ended := m.Version == 0
		if !ended {
			ended, err = folderHasEnded(ctx, cat, name, m)
		}
		if ended {
			err = remove(ctx, cat, name, m.Version)
		}
		if errors.Is(err, wire.ErrUnavailable) {
			return err
		}
		if !errors.Is(err, wire.ErrConflict) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}
