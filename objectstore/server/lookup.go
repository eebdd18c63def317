package server

import (
	"context"
	"errors"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore/internal/ledger"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

const pageBlobs = 1000

// get returns a live record from the ledger's leader.
func (s *Server) get(ctx context.Context, key wire.Key) (*ledger.Record, error) {
	if err := wire.CheckKey(key); err != nil {
		return nil, err
	}
	r, err := s.ledger.Get(ctx, key)
	if err == nil && !r.Live() {
		return nil, wire.NotFound(key)
	}
	return r, err
}

func (s *Server) stat(ctx context.Context, req wire.Target) (wire.Info, error) {
	r, err := s.get(ctx, req.Key)
	if err != nil {
		return wire.Info{}, err
	}
	return r.Info(s.policy), nil
}

// locate answers from the mirror when it can. If that is behind, the reader
// finds no chunks and asks again for a fresh answer.
func (s *Server) locate(ctx context.Context, req wire.Locate) (wire.Located, error) {
	var err error
	r := s.ledger.Peek(req.Key).Record
	if req.Fresh || !r.Live() || r.Lost || r.Size == 0 {
		r, err = s.get(ctx, req.Key)
	}
	touch := func(r *ledger.Record) (*ledger.Record, error) { return r.Touch(s.cfg.Retention, s.ledger.Now()), nil }
	if err == nil && r.Touch(s.cfg.Retention, s.ledger.Now()) != r {
		r, err = s.update(ctx, req.Key, ledger.MustLive(req.Key, touch))
	}
	for err == nil && req.Verify && !r.Verified && !r.Lost {
		if err = s.launchMend(r, true).poll(ctx); err == nil {
			r, err = s.get(ctx, req.Key)
		}
	}
	switch {
	case errors.Is(err, errPending):
		return wire.Located{Wait: s.pending()}, nil
	case err != nil:
		return wire.Located{}, err
	case r.Lost:
		return wire.Located{}, wire.Lost(req.Key)
	}
	locations := r.Copies()
	if r.HA != nil && s.buckets.isDown(r.Local.Bucket) {
		locations[0], locations[1] = locations[1], locations[0]
	}
	return wire.Located{Size: r.Size, Verified: r.Verified, Locations: locations, Domain: s.buckets.layout.Domain}, nil
}

// list reads records alone, so its cost has nothing to do with blobs' sizes.
func (s *Server) list(ctx context.Context, req wire.List) (page wire.Page, err error) {
	if req.Kind != "" {
		err = req.Kind.Check()
	}
	if err == nil && req.Job != "" {
		err = wire.CheckJob(req.Job)
	}
	if err == nil {
		_, err = s.ledger.Sync(ctx)
	}
	if err != nil {
		return page, err
	}
	room := int(min(s.buckets.layout.MaxPayload, 1<<20) / 2)
	entries := s.ledger.After(req.Job, req.After, pageBlobs)
	for _, e := range entries {
		if req.Kind == "" || e.Key.Kind() == req.Kind {
			info := e.Info(s.policy)
			data, err := bus.Marshal(info)
			if room -= len(data); err != nil || room < 0 && len(page.Blobs) > 0 {
				return page, err
			}
			page.Blobs = append(page.Blobs, info)
		}
		page.Next = e.Key
	}
	if len(entries) < pageBlobs {
		page.Next = wire.Key{}
	}
	return page, nil
}
