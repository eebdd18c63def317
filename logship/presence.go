package logship

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore"
)

// Each run of an agent keeps a card in the store, and perhaps last words. Their
// labels name the run. Every heartbeat renews their holds for the retention, so
// the expiry tells when the worker was last seen, and the store itself clears
// them away after it has gone.
const (
	presenceJob  = "logship"
	presenceHold = "agent"
	cardLabel    = "worker "
	wordsLabel   = "last words of "

	storedVersion = 1

	minRetention      = time.Minute
	fallbackRetention = 30 * time.Minute
	lastWordsInterval = time.Second
	presenceTimeout   = 10 * time.Second
)

type card struct {
	Version   int           `msgpack:"v"`
	Identity  identity      `msgpack:"identity"`
	Retention time.Duration `msgpack:"retention"`
	Heartbeat time.Duration `msgpack:"heartbeat"`
}

// decodeStored looks at the version before it trusts the rest to fit.
func decodeStored(data []byte, what string, v any) error {
	var header struct {
		Version int `msgpack:"v"`
	}
	if err := bus.Unmarshal(data, &header); err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	if header.Version > storedVersion {
		return errorf(bus.ErrVersion, "%s: stored as version %d, and this Blobbus knows version %d: upgrade it", what, header.Version, storedVersion)
	}
	return bus.Unmarshal(data, v)
}

// presence keeps an agent's card and last words in the store.
type presence struct {
	blobs *objectstore.Client
	cfg   Config
	self  identity
	logs  *folders

	mu          sync.Mutex
	interrupt   context.CancelFunc // ends the tend that is running
	closed      bool
	tending     sync.Mutex // guards the rest
	card, words objectstore.Key
	saved       string // what the stored words were made from
	renewed     time.Time
	failing     bool
}

func (p *presence) tend(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, presenceTimeout)
	defer cancel()
	p.tending.Lock()
	defer p.tending.Unlock()
	p.mu.Lock()
	closed := p.closed
	p.interrupt = cancel
	p.mu.Unlock()
	if closed {
		return
	}

	err := p.update(ctx, time.Since(p.renewed) >= p.cfg.Heartbeat-lastWordsInterval/2)
	if errors.Is(ctx.Err(), context.Canceled) {
		return
	}
	if err != nil && !p.failing {
		p.cfg.Logger.Warn("the worker's listing and last words cannot be stored; trying on", "worker", p.self.Name, "error", err)
	} else if err == nil && p.failing {
		p.cfg.Logger.Info("the worker is listed", "worker", p.self.Name)
	}
	p.failing = err != nil
}

// close stores the final words. It lets a running tend finish if it can: a put
// that is cut off at its commit could leave a second copy of the words.
func (p *presence) close(ctx context.Context) error {
	p.mu.Lock()
	p.closed = true
	defer context.AfterFunc(ctx, p.interrupt)()
	p.mu.Unlock()
	p.tending.Lock()
	defer p.tending.Unlock()
	if err := p.update(ctx, true); err != nil && p.cfg.LastWords > 0 {
		return fmt.Errorf("save the last words of worker %q: %w", p.self.Name, err)
	}
	return nil
}

func (p *presence) update(ctx context.Context, renew bool) error {
	if p.cfg.Retention == 0 {
		switch status, err := p.blobs.Status(ctx); {
		case err == nil:
			p.cfg.Retention = max(status.Retention, minRetention)
		case errors.Is(err, bus.ErrDenied):
			p.cfg.Retention = fallbackRetention
		default:
			return err
		}
	}
	if renew {
		if err := errors.Join(p.renew(ctx, &p.card), p.renew(ctx, &p.words)); err != nil {
			return err
		}
		p.renewed = time.Now()
	}
	if p.card.IsZero() {
		err := p.store(ctx, &p.card, cardLabel, card{Version: storedVersion, Identity: p.self, Retention: p.cfg.Retention, Heartbeat: p.cfg.Heartbeat})
		if err != nil {
			return err
		}
	}
	if p.cfg.LastWords == 0 {
		return nil
	}
	files, err := newestLogs(p.logs)
	state := fmt.Sprint(files)
	if err != nil || len(files) == 0 || state == p.saved && !p.words.IsZero() {
		return err
	}
	if err := p.store(ctx, &p.words, wordsLabel, gatherWords(ctx, p.logs, files, p.cfg.LastWords)); err != nil {
		return err
	}
	p.saved = state
	return nil
}

// renew forgets a blob that has gone, so that it is stored again.
func (p *presence) renew(ctx context.Context, key *objectstore.Key) error {
	if key.IsZero() {
		return nil
	}
	info, err := p.blobs.Hold(ctx, *key, presenceHold, objectstore.WithTTL(p.cfg.Retention))
	if err == nil && info.Lost {
		_ = p.blobs.Release(ctx, *key, presenceHold) // It has a deadline too.
	} else if !errors.Is(err, objectstore.ErrNotFound) && !errors.Is(err, objectstore.ErrLost) {
		return err
	}
	*key = objectstore.Key{}
	return nil
}

// store puts the new value before it releases the old: there is always one.
func (p *presence) store(ctx context.Context, key *objectstore.Key, label string, value any) error {
	data, err := bus.Marshal(value)
	if err != nil {
		return err
	}
	info, err := p.blobs.Put(ctx, presenceJob, bytes.NewReader(data), objectstore.WithKind(objectstore.Log), objectstore.WithLabel(label+p.self.address()),
		objectstore.WithHold(presenceHold), objectstore.WithReceivers(0), objectstore.WithTTL(p.cfg.Retention))
	if err != nil {
		return err
	}
	old := *key
	if *key = info.Key; !old.IsZero() {
		_ = p.blobs.Release(ctx, old, presenceHold) // It has a deadline too, and readers take the newest.
	}
	return nil
}
