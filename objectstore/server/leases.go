package server

import (
	"context"
	"slices"

	"github.com/blobbus/blobbus/objectstore/internal/ledger"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

func (s *Server) lease(ctx context.Context, req wire.Lease) (wire.None, error) {
	if !wire.IsID(req.ID) {
		return wire.None{}, wire.Invalid("%.64q is not the id of a lease", req.ID)
	}
	if req.TTL == 0 && !req.Create {
		return wire.None{}, s.endLease(ctx, req.ID, true)
	}
	if err := wire.CheckTTL(req.TTL); err != nil {
		return wire.None{}, err
	}
	return wire.None{}, s.ledger.RenewLease(ctx, req.ID, req.TTL, req.Create)
}

func (s *Server) endLease(ctx context.Context, id string, atOnce bool) error {
	return s.ledger.EndLease(ctx, id, atOnce, func() error {
		return s.updateAll(ctx, s.ledger.Leased(id), func(r *ledger.Record) *ledger.Record {
			return r.Drop(s.ledger.Now(), func(h ledger.Hold) bool { return h.Lease == id })
		})
	})
}

// endUnlisted ends leases that a manifest has let go. One that this misses
// lapses, as nobody renews it.
func (s *Server) endUnlisted(ctx context.Context, ids []string) {
	for _, id := range ids {
		_ = s.endLease(ctx, id, true)
	}
}

func (s *Server) manifest(ctx context.Context, req wire.ManifestName) (wire.Manifest, error) {
	if err := req.Check(); err != nil {
		return wire.Manifest{}, err
	}
	return s.ledger.Manifest(ctx, req)
}

func (s *Server) swap(ctx context.Context, req wire.Swap) (wire.Manifest, error) {
	m := req.Manifest
	switch err := req.Check(); {
	case err != nil:
		return wire.Manifest{}, err
	case len(m.Value) > wire.MaxManifest || len(m.Leases) > wire.MaxLeases:
		return wire.Manifest{}, wire.Invalid("a manifest of %d bytes and %d leases is over the limit of %d and %d: put the bulk in a blob", len(m.Value), len(m.Leases), wire.MaxManifest, wire.MaxLeases)
	case !wire.IsID(req.Token) || slices.ContainsFunc(m.Leases, func(id string) bool { return !wire.IsID(id) }):
		return wire.Manifest{}, wire.Invalid("the manifest lists something that is not the id of a lease")
	}
	now, dropped, err := s.ledger.Swap(ctx, req)
	if err != nil {
		return wire.Manifest{}, err
	}
	s.endUnlisted(ctx, dropped)
	return now, nil
}
