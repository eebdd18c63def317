package agent

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/blobbus/blobbus/logship/internal/text"
	"github.com/blobbus/blobbus/logship/internal/wire"
	"github.com/blobbus/blobbus/objectstore"
)

const (
	transferJob = "logs"

	// uploadTTL is how long the uploads of a killed agent stay.
	uploadTTL = time.Minute
)

// uploads are the blobs that an agent holds for its viewers. Viewers of the
// same bytes share one, which is released when the last has done with it.
type uploads struct {
	blobs  *objectstore.Client
	logger *slog.Logger
	worker string
	slots  chan struct{} // an element for each running put
	wake   chan struct{}

	segmentSize int64

	mu    sync.Mutex
	byKey map[string]*upload
	idle  []*upload // no longer shared, and due for release
}

type upload struct {
	key  string
	done chan struct{} // closed when the put has ended, well or not
	blob objectstore.Key
	ref  string // empty if the put failed

	// uploads.mu guards these.
	users     int
	keepUntil time.Time
	renewAt   time.Time
}

func newUploads(blobs *objectstore.Client, cfg Config) *uploads {
	return &uploads{
		blobs: blobs, logger: cfg.Logger, worker: cfg.Name, segmentSize: cmp.Or(cfg.SegmentSize, segmentSize),
		slots: make(chan struct{}, cfg.MaxUploads), wake: make(chan struct{}, 1), byKey: map[string]*upload{},
	}
}

func (u *uploads) putOnce(ctx context.Context, body []byte) (*upload, error) {
	return u.share(ctx, wire.RandomID(26), "lines", bytes.NewReader(body))
}

// share returns the upload of the bytes that key stands for, and makes it from
// r if there is none. The caller drops it.
func (u *uploads) share(ctx context.Context, key, label string, r io.Reader) (*upload, error) {
	for {
		u.mu.Lock()
		up, begun := u.byKey[key]
		if !begun {
			up = &upload{key: key, done: make(chan struct{})}
			u.byKey[key] = up
		}
		up.users++
		u.mu.Unlock()

		if !begun {
			if err := u.put(ctx, up, label, r); err != nil {
				return nil, err
			}
		}
		select {
		case <-ctx.Done():
			u.drop(up, 0)
			return nil, ctx.Err()
		case <-up.done:
		}
		if up.ref != "" {
			return up, nil
		}
		// The viewer that was uploading has left: take its place.
	}
}

func (u *uploads) put(ctx context.Context, up *upload, label string, r io.Reader) (err error) {
	var info objectstore.Info
	select {
	case u.slots <- struct{}{}:
		info, err = u.blobs.Put(ctx, transferJob, r, objectstore.WithKind(objectstore.Log),
			objectstore.WithLabel(clip(u.worker+": "+label, maxLabel)), objectstore.WithReceivers(0), objectstore.WithTTL(uploadTTL))
		<-u.slots
	case <-ctx.Done():
		err = ctx.Err()
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	defer close(up.done)
	if err != nil {
		delete(u.byKey, up.key)
		return err
	}
	up.blob, up.ref, up.renewAt = info.Key, u.blobs.Ref(info).String(), time.Now().Add(uploadTTL/3)
	return nil
}

// drop ends one use of up, which may be nil. It can be shared for linger yet.
func (u *uploads) drop(up *upload, linger time.Duration) {
	if up == nil {
		return
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	up.users--
	if linger > 0 {
		up.keepUntil = time.Now().Add(linger)
	}
	if up.users == 0 && !up.keepUntil.After(time.Now()) && up.ref != "" {
		u.retire(up)
		select {
		case u.wake <- struct{}{}:
		default:
		}
	}
}

func (u *uploads) retire(up *upload) {
	u.unshare(up)
	u.idle = append(u.idle, up)
}

func (u *uploads) unshare(up *upload) {
	if u.byKey[up.key] == up {
		delete(u.byKey, up.key)
	}
}

// run releases and renews, off the viewers' path.
func (u *uploads) run(ctx context.Context) {
	tick := time.NewTicker(downloadLinger / 4)
	defer tick.Stop()
	for ctx.Err() == nil {
		for _, up := range u.due(time.Now()) {
			if err := u.blobs.Renew(ctx, up.blob, objectstore.DeliveryHold, uploadTTL); errors.Is(err, objectstore.ErrNotFound) {
				u.mu.Lock()
				u.unshare(up)
				u.mu.Unlock()
			}
		}
		u.release(ctx)
		select {
		case <-tick.C:
		case <-u.wake:
		case <-ctx.Done():
		}
	}
}

// due retires the uploads that nobody wants, and returns those to renew.
func (u *uploads) due(now time.Time) (renew []*upload) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, up := range slices.Collect(maps.Values(u.byKey)) {
		switch {
		case up.ref == "":
		case up.users == 0 && now.After(up.keepUntil):
			u.retire(up)
		case now.After(up.renewAt):
			up.renewAt = now.Add(uploadTTL / 3)
			renew = append(renew, up)
		}
	}
	return renew
}

func (u *uploads) release(ctx context.Context) {
	u.mu.Lock()
	idle := u.idle
	u.idle = nil
	u.mu.Unlock()
	for i, up := range idle {
		err := u.blobs.Release(ctx, up.blob, objectstore.DeliveryHold)
		if ctx.Err() != nil { // Leave the rest to Close.
			u.mu.Lock()
			u.idle = append(u.idle, idle[i:]...)
			u.mu.Unlock()
			return
		}
		if err != nil {
			u.logger.Debug("uploads are left to their deadline", "count", len(idle)-i, "error", err)
			return
		}
	}
}

// releaseAll runs when no session is left.
func (u *uploads) releaseAll(ctx context.Context) {
	u.due(time.Now().Add(uploadTTL))
	u.release(ctx)
}

const maxLabel = 256

// clip shortens s to limit bytes of printable UTF-8.
func clip(s string, limit int) string {
	p := text.Clean([]byte(s))
	return strings.ToValidUTF8(string(p[:min(len(p), limit)]), "")
}
