package repair

import (
	"context"
	"errors"

	"github.com/blobbus/blobbus/objectstore/internal/catalog"
	"github.com/blobbus/blobbus/objectstore/internal/chunk"
	"github.com/blobbus/blobbus/objectstore/internal/ledger"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// MakeObject makes an upload that a record names safe to rely on. It settles any
// race with the removal of orphans, and writes the meta message. It fails with
// wire.ErrExpired if the removal won.
func (p *Repairer) MakeObject(ctx context.Context, r *ledger.Record, loc wire.Location) error {
	if err := p.protect(ctx, loc.Upload); err != nil {
		return err
	}
	return p.writeMeta(ctx, r, loc)
}

// EnsureObject is MakeObject for an upload that may have its meta message already.
func (p *Repairer) EnsureObject(ctx context.Context, r *ledger.Record, loc wire.Location) error {
	if err := p.protect(ctx, loc.Upload); err != nil {
		return err
	}
	if newest, _, err := p.cat.Buckets.ReadMeta(ctx, loc.Bucket, r.Key); err != nil || newest.Upload == loc.Upload {
		return err
	}
	return p.writeMeta(ctx, r, loc)
}

// RestoreMeta makes a key's newest meta message in a bucket name its copy there.
func (p *Repairer) RestoreMeta(ctx context.Context, key wire.Key, bucket string) {
	if r, _ := p.cat.Ledger.Get(ctx, key); r.Live() && !r.Lost {
		for _, loc := range r.Copies() {
			if loc.Bucket == bucket {
				_ = p.EnsureObject(ctx, r, loc) // If this fails the next reconciliation does it.
			}
		}
	}
}

func (p *Repairer) protect(ctx context.Context, upload string) error {
	safe, err := p.cat.Ledger.Orphans.Protect(ctx, upload)
	if err == nil && !safe {
		return chunk.Expired(upload)
	}
	return err
}

func (p *Repairer) writeMeta(ctx context.Context, r *ledger.Record, loc wire.Location) error {
	err := p.cat.Buckets.WriteMeta(ctx, catalog.BlobOf(r), loc)
	if errors.Is(err, wire.ErrFull) && p.quota.EvictFrom(ctx, loc.Bucket, 1) {
		err = p.cat.Buckets.WriteMeta(ctx, catalog.BlobOf(r), loc)
	}
	return err
}
