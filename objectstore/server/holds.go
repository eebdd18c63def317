package server

import (
	"context"
	"slices"
	"time"

	"github.com/blobbus/blobbus/objectstore/internal/ledger"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// finishBatch is how many blobs a job's end looks at in one go.
const finishBatch = 256

func (s *Server) checkHold(ctx context.Context, spec wire.HoldSpec) error {
	if err := spec.Check(); err != nil {
		return err
	}
	// Each acknowledgement takes nine bytes of the record, and must not be the
	// one that is refused.
	if most := int(s.buckets.layout.MaxPayload / 20); spec.Receivers > most {
		return wire.Invalid("a hold can count %d receivers with this max_payload, not %d: raise it, or name no count", most, spec.Receivers)
	}
	if spec.Lease != "" {
		return s.ledger.CheckLease(ctx, spec.Lease)
	}
	return nil
}

func (s *Server) hold(ctx context.Context, req wire.SetHold) (wire.Placed, error) {
	if err := s.checkHold(ctx, req.Hold); err != nil {
		return wire.Placed{}, err
	}
	if req.Durable && req.Key.Kind() == wire.Log {
		return wire.Placed{}, wire.ErrDurableLog
	}
	hold := ledger.NewHold(req.Hold, s.ledger.Now(), s.revisionFor(ctx, req.Caller))
	r, err := s.update(ctx, req.Key, ledger.MustLive(req.Key, func(r *ledger.Record) (*ledger.Record, error) {
		next, fresh, err := r.Order(req.Caller, hold.Name, hold.At)
		if !fresh {
			return r, err
		}
		return next.With(func(r *ledger.Record) {
			if r.Shared = true; req.Durable && !r.Durable {
				r.Durable, r.Copier = true, s.id
			}
		}).SetHold(hold)
	}))
	if err == nil && !req.Durable {
		return wire.Placed{Info: r.Info(s.policy)}, nil
	}
	return s.placed(ctx, r, req.Hold, true, err)
}

func (s *Server) renew(ctx context.Context, req wire.ChangeHold) (wire.None, error) {
	if err := wire.CheckTTL(req.TTL); err != nil {
		return wire.None{}, err
	}
	revision := s.revisionFor(ctx, req.Caller)
	_, err := s.update(ctx, req.Key, ledger.MustLive(req.Key, func(r *ledger.Record) (*ledger.Record, error) {
		next, fresh, err := r.Order(req.Caller, req.Hold, revision)
		if !fresh {
			return r, err
		}
		return next.Renew(req.Hold, req.TTL, s.ledger.Now())
	}))
	return wire.None{}, err
}

func (s *Server) release(ctx context.Context, req wire.ChangeHold) (wire.None, error) {
	revision := s.revisionFor(ctx, req.Caller)
	_, err := s.update(ctx, req.Key, func(r *ledger.Record) (*ledger.Record, error) {
		if !r.Live() {
			return r, nil
		}
		next, fresh, err := r.Order(req.Caller, req.Hold, revision)
		if !fresh {
			return r, err
		}
		return next.Release(req.Hold, s.ledger.Now()), nil
	})
	return wire.None{}, err
}

func (s *Server) ack(ctx context.Context, req wire.Ack) (wire.None, error) {
	_, err := s.update(ctx, req.Key, ledger.IfLive(func(r *ledger.Record) *ledger.Record { return r.Ack(req.Hold, req.Receiver, s.ledger.Now()) }))
	return wire.None{}, err
}

// revisionFor dates a new hold. The mirror may lag behind a deletion or a job's
// end that the caller has seen finish, and a late repeat of which must spare it.
// It is never dated ahead of the ledger, or no deletion could take it.
func (s *Server) revisionFor(ctx context.Context, c wire.Caller) uint64 {
	if c.Seen > s.ledger.Revision() {
		_, _ = s.ledger.Sync(ctx) // If this fails, so will the write.
	}
	return s.ledger.Revision()
}

func (s *Server) revision(ctx context.Context, req wire.Target) (uint64, error) {
	if !req.Key.IsZero() {
		if _, err := s.get(ctx, req.Key); err != nil {
			return 0, err
		}
	}
	return s.ledger.Sync(ctx)
}

// finish drops a job's own holds and its manifests. Others' holds stay.
func (s *Server) finish(ctx context.Context, req wire.Finish) (wire.Wait, error) {
	if err := wire.CheckJob(req.Job); err != nil {
		return wire.Wait{}, err
	}
	if _, err := s.ledger.Sync(ctx); err != nil {
		return wire.Wait{}, err
	}
	deadline := time.Now().Add(pollLimit)
	for after := (wire.Key{}); ; {
		page := s.ledger.After(req.Job, after, finishBatch)
		if len(page) == 0 {
			break
		}
		after = page[len(page)-1].Key
		held := slices.DeleteFunc(page, func(e ledger.Entry) bool { return e.Finish(req.Revision, 0) == e.Record })
		if err := s.updateAll(ctx, held, func(r *ledger.Record) *ledger.Record { return r.Finish(req.Revision, s.ledger.Now()) }); err != nil {
			return wire.Wait{}, err
		}
		if len(held) > 0 && time.Now().After(deadline) {
			return s.pending(), nil
		}
	}
	leases, err := s.ledger.DeleteManifests(ctx, req.Job, req.Revision)
	if err != nil {
		return wire.Wait{}, err
	}
	s.endUnlisted(ctx, leases)
	s.announce("job", wire.Event{Type: wire.JobFinished, Job: req.Job})
	return wire.Wait{}, nil
}

// updateAll applies one rule to many records.
func (s *Server) updateAll(ctx context.Context, entries []ledger.Entry, rule func(*ledger.Record) *ledger.Record) error {
	return inParallel(ctx, entries, func(e ledger.Entry) error {
		_, err := s.update(ctx, e.Key, ledger.IfLive(rule))
		return err
	})
}
