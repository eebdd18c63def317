package objectstore

import (
	"cmp"
	"context"

	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// A Manifest is a small named value of a job that changes by compare-and-set.
// It commits a set of blobs in one step: put them under a lease, then list the
// lease. If the writer dies before that, the lease lapses and nothing leaks.
//
//	Version uint64   // 0 for none; each is greater than the last, not by one
//	Value   []byte   // at most 32 KiB
//	Leases  []string // ids; these never lapse while listed, and end when dropped
type Manifest = wire.Manifest

// Manifest returns a job's manifest, or the zero Manifest if there is none.
func (c *Client) Manifest(ctx context.Context, job, name string) (Manifest, error) {
	return call[Manifest](ctx, c.servers, wire.OpManifest, wire.ManifestName{Job: cmp.Or(job, DefaultJob), Name: name})
}

// SetManifest stores m and returns it with its new version. It fails with
// ErrConflict unless m.Version is the stored one, and with ErrNotFound if a
// lease that it newly lists has lapsed.
func (c *Client) SetManifest(ctx context.Context, job, name string, m Manifest) (Manifest, error) {
	target := wire.ManifestName{Job: cmp.Or(job, DefaultJob), Name: name}
	return call[Manifest](ctx, c.servers, wire.OpSwap, wire.Swap{ManifestName: target, Manifest: m, Token: wire.NewID()})
}
