package cachenode

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/blobbus/blobbus/objectstore"
)

const (
	holdPrefix = "cache-"
	// linger keeps the hold on a blob that is opened again and again, so that a
	// run of hits is one hold.
	linger = 200 * time.Millisecond
	// stopTimeout is how long Close waits to end the lease, which lapses anyway.
	stopTimeout = 2 * time.Second
)

// holder keeps a hold on each blob in use. A hit cannot wait for the network, so
// use and rest only note what is wanted, and a goroutine makes it so.
type holder struct {
	blobs *objectstore.Client
	name  string
	ttl   time.Duration
	log   *slog.Logger
	gone  func(objectstore.Key) // told of a blob that no longer exists

	wake    chan struct{}
	leasing turn // taken to make a lease
	cancel  context.CancelFunc
	work    sync.WaitGroup

	mu     sync.Mutex
	lease  *objectstore.Lease // nil while there is nothing to hold
	claims map[objectstore.Key]*claim
}

// claim is one hold. holder.mu guards it.
type claim struct {
	calling turn // keeps a release from overtaking the next hold
	inUse   bool
	reused  bool
	rested  time.Time
	asked   bool               // the BlobServer may have the hold
	lease   *objectstore.Lease // under which it is known to be settled
}

// turn is a semaphore whose wait can be cancelled.
type turn chan struct{}

func (t turn) take(ctx context.Context) error {
	select {
	case t <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (t turn) give() { <-t }

func startHolder(blobs *objectstore.Client, name string, cfg Config, gone func(objectstore.Key)) *holder {
	ctx, cancel := context.WithCancel(context.Background())
	h := &holder{
		blobs: blobs, name: name, ttl: cfg.LeaseTTL, log: cfg.Logger, gone: gone,
		wake: make(chan struct{}, 1), leasing: make(turn, 1), cancel: cancel,
		claims: map[objectstore.Key]*claim{},
	}
	h.work.Go(func() { h.keepHolds(ctx) })
	h.work.Go(func() { h.keepLease(ctx) })
	return h
}

func (h *holder) use(key objectstore.Key) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if cl := h.claims[key]; cl != nil {
		cl.inUse, cl.reused = true, true
		return
	}
	h.claims[key] = &claim{calling: make(turn, 1), inUse: true}
	h.stir()
}

func (h *holder) rest(key objectstore.Key) {
	h.mu.Lock()
	defer h.mu.Unlock()
	cl := h.claims[key]
	cl.inUse, cl.rested = false, time.Now()
	if !cl.reused {
		h.stir()
	}
}

// doubt has every hold made again: one may have been revoked unheard.
func (h *holder) doubt() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, cl := range h.claims {
		cl.lease = nil
	}
}

func (h *holder) stir() {
	select {
	case h.wake <- struct{}{}:
	default:
	}
}

// hold makes the hold on a blob in use at once.
func (h *holder) hold(ctx context.Context, key objectstore.Key) (objectstore.Info, error) {
	h.mu.Lock()
	cl := h.claims[key]
	h.mu.Unlock()
	if err := cl.calling.take(ctx); err != nil {
		return objectstore.Info{}, err
	}
	defer cl.calling.give()
	return h.call(ctx, key, cl)
}

// call needs the claim's turn. It fails with ErrNotFound only if the blob is gone.
func (h *holder) call(ctx context.Context, key objectstore.Key, cl *claim) (objectstore.Info, error) {
	for range 3 {
		lease, err := h.currentLease(ctx)
		if err != nil {
			return objectstore.Info{}, err
		}
		h.mu.Lock()
		cl.asked = true
		h.mu.Unlock()
		info, err := h.blobs.Hold(ctx, key, h.name, objectstore.WithLease(lease))
		if errors.Is(err, objectstore.ErrNotFound) {
			// Either the blob or the lease is gone.
			if lapsed, err := h.renew(ctx, lease); err != nil {
				return info, err
			} else if lapsed {
				continue
			}
		} else if err != nil {
			return info, err
		}
		h.mu.Lock()
		cl.lease = lease
		h.mu.Unlock()
		return info, err
	}
	return objectstore.Info{}, errors.New("the cache's lease lapses before it can be used: raise Config.LeaseTTL")
}

func (h *holder) currentLease(ctx context.Context) (*objectstore.Lease, error) {
	if err := h.leasing.take(ctx); err != nil {
		return nil, err
	}
	defer h.leasing.give()
	h.mu.Lock()
	lease := h.lease
	h.mu.Unlock()
	if lease != nil {
		return lease, nil
	}
	lease, err := h.blobs.NewLease(ctx, h.ttl)
	if err != nil {
		return nil, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lease = lease
	return lease, nil
}

// renew forgets a lease that has lapsed, so that its holds are made again.
func (h *holder) renew(ctx context.Context, lease *objectstore.Lease) (lapsed bool, err error) {
	if err := lease.Renew(ctx); !errors.Is(err, objectstore.ErrNotFound) {
		return false, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.lease == lease {
		h.lease = nil
	}
	return true, nil
}

func (h *holder) keepLease(ctx context.Context) {
	for wait := h.ttl / 3; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
		h.mu.Lock()
		lease, needed := h.lease, len(h.claims) > 0
		if !needed {
			h.lease = nil
		}
		h.mu.Unlock()
		wait = h.ttl / 3
		if lease != nil && !needed {
			endLease(lease)
		} else if lease != nil {
			if _, err := h.renew(ctx, lease); err != nil {
				wait = min(wait, time.Second) // within the grace that follows an outage
			}
		}
	}
}

func (h *holder) keepHolds(ctx context.Context) {
	var again <-chan time.Time
	for failing := false; ; {
		select {
		case <-ctx.Done():
			return
		case <-h.wake:
		case <-again:
		}
		claims, err := h.settleAll(ctx)
		if err != nil && !failing && ctx.Err() == nil {
			h.log.Warn("the cache cannot update its holds and keeps trying", "error", err)
		}
		switch failing = err != nil; {
		case failing:
			again = time.After(5 * linger)
		case claims > 0:
			again = time.After(linger / 2)
		}
	}
}

// due reports which call a claim needs. It needs h.mu.
func (h *holder) due(cl *claim) (hold, release bool) {
	release = !cl.inUse && (!cl.reused || time.Since(cl.rested) > linger)
	return !release && (cl.lease == nil || cl.lease != h.lease), release
}

func (h *holder) settleAll(ctx context.Context) (claims int, err error) {
	todo := map[objectstore.Key]*claim{}
	h.mu.Lock()
	for key, cl := range h.claims {
		if hold, release := h.due(cl); hold || release {
			todo[key] = cl
		}
	}
	claims = len(h.claims)
	h.mu.Unlock()
	if len(todo) > 0 && !h.blobs.Bus().Conn().IsConnected() {
		return claims, nil // they stay due
	}
	var calls errgroup.Group
	calls.SetLimit(maxTransfers)
	for key, cl := range todo {
		calls.Go(func() error { return h.settle(ctx, key, cl) })
	}
	return claims, calls.Wait()
}

func (h *holder) settle(ctx context.Context, key objectstore.Key, cl *claim) error {
	if err := cl.calling.take(ctx); err != nil {
		return err
	}
	defer cl.calling.give()
	h.mu.Lock()
	hold, release := h.due(cl)
	asked := cl.asked
	if release {
		cl.lease = nil
	}
	h.mu.Unlock()
	if hold {
		_, err := h.call(ctx, key, cl)
		if errors.Is(err, objectstore.ErrNotFound) {
			h.gone(key)
			return nil
		}
		return err
	}
	if release && asked {
		if err := h.blobs.Release(ctx, key, h.name); err != nil {
			return err
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if release && !cl.inUse {
		delete(h.claims, key)
	}
	return nil
}

// stop drops all the holds.
func (h *holder) stop() {
	h.cancel()
	h.work.Wait()
	if h.lease != nil && h.blobs.Bus().Conn().IsConnected() {
		endLease(h.lease)
	}
}

func endLease(lease *objectstore.Lease) {
	ctx, cancel := context.WithTimeout(context.Background(), stopTimeout)
	defer cancel()
	_ = lease.End(ctx) // it lapses otherwise
}
