package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/blobbus/blobbus/objectstore"
)

const ledgerStream = "KV_blobbus_ledger"

// check compares the installation with the journal, once the clients are dead.
func (s *site) check(ctx context.Context) (*verdict, error) {
	if err := s.awaitHealth(ctx); err != nil {
		return nil, err
	}
	nc, err := connect(s.direct)
	if err != nil {
		return nil, err
	}
	defer nc.Close()
	blobs, err := objectstore.New(nc)
	if err != nil {
		return nil, err
	}
	s.logf("checking every hold")
	v, err := checkHolds(ctx, blobs, s.journal)
	if err == nil {
		err = s.checkForDamage(ctx, blobs, v)
	}
	if err != nil {
		return nil, err
	}
	if err := s.checkName(ctx, blobs, v); err != nil {
		return nil, err
	}
	s.logf("releasing every hold, and waiting for the bytes to go")
	if err := s.checkLeaks(ctx, nc, blobs, v); err != nil {
		return nil, err
	}
	if s.names {
		if err := s.checkCaches(ctx, blobs, v); err != nil {
			return nil, err
		}
	}
	for _, m := range s.members() {
		if n := m.crashes.Load(); n > 0 {
			v.crashes = append(v.crashes, fmt.Sprintf("%s ended %d times by itself: see %s", m.name, n, m.log))
		}
	}
	return v, nil
}

// checkHolds finds every hold that was acknowledged and never given up, and
// reads its blob.
func checkHolds(ctx context.Context, blobs *objectstore.Client, j *journal) (*verdict, error) {
	v := &verdict{journal: j, wrong: slices.Clone(j.wrong)}
	for _, h := range j.holds {
		if h.last != noteHeld {
			continue
		}
		v.checked++
		if err := await(ctx, recoveryLimit, func() error { return v.checkHold(ctx, blobs, h) }); err != nil {
			return nil, fmt.Errorf("check %s: %w", h.Key, err)
		}
	}
	return v, nil
}

func (v *verdict) checkHold(ctx context.Context, blobs *objectstore.Client, h *history) error {
	found := func(list *[]string, format string, args ...any) {
		*list = append(*list, fmt.Sprintf("%s, held by %s: %s", h.Key, h.Hold, fmt.Sprintf(format, args...)))
	}
	info, err := blobs.Stat(ctx, h.Key)
	// A copy in a stream is promised its body, not a hold of any one name.
	if err == nil && h.Stream == "" && !hasHold(info, h.Hold) && !v.journal.holdsMayBeLost {
		found(&v.deleted, "the hold is gone")
		return nil
	}
	var got []byte
	if err == nil {
		got, err = blobs.Get(ctx, h.Key)
	}
	switch {
	case errors.Is(err, objectstore.ErrNotFound):
		found(&v.deleted, "%v", err)
	case errors.Is(err, objectstore.ErrLost) && !h.Durable:
		v.reportedLost++
	case errors.Is(err, objectstore.ErrLost), errors.Is(err, objectstore.ErrCorrupt):
		found(&v.lost, "%v", err)
	case err != nil:
		return err
	case !bytes.Equal(got, h.Content.bytes()):
		found(&v.wrong, "the %d bytes are not those that were put", len(got))
	case h.gone != "":
		found(&v.misled, "%s", h.gone)
	}
	return nil
}

func hasHold(info objectstore.Info, name string) bool {
	return slices.ContainsFunc(info.Holds, func(h objectstore.Hold) bool { return h.Name == name })
}

// checkLeaks releases what the dead clients may still hold, and then expects
// every replica of every stream to become empty. A hold whose release was
// acknowledged is not released again: if it is still there, it is a leak.
func (s *site) checkLeaks(ctx context.Context, nc *nats.Conn, blobs *objectstore.Client, v *verdict) error {
	for deadline := time.Now().Add(s.patience); ; {
		remains, err := s.releaseAll(ctx, blobs)
		if err == nil && s.damage {
			err = blobs.ReleaseRecovered(ctx)
		}
		if err == nil {
			err = removeName(ctx, blobs)
		}
		if err == nil {
			err = purgeUserStreams(ctx, nc)
		}
		if err == nil {
			err = s.weigh(ctx, nc, v)
		}
		if err == nil && len(v.leaks) == 0 {
			return nil
		}
		if time.Now().After(deadline) {
			v.leaks = slices.Concat(v.leaks, remains, subjects(ctx, nc))
			return err
		}
		if err := sleep(ctx, 250*time.Millisecond); err != nil {
			return err
		}
	}
}

// releaseAll also describes the blobs that it met.
func (s *site) releaseAll(ctx context.Context, blobs *objectstore.Client) (met []string, err error) {
	for info, err := range blobs.List(ctx) {
		if err != nil {
			return nil, err
		}
		met = append(met, fmt.Sprintf("%s has holds %+v", info.Key, info.Holds))
		for _, hold := range info.Holds {
			h := s.journal.holds[holdID{info.Key, hold.Name}]
			// A dead reader's hold would run out too, but only in half a minute.
			reader := strings.HasPrefix(hold.Name, "read-") && !hold.Expires.IsZero()
			if reader || h != nil && h.Sequence == 0 && (h.last != noteDropped || h.doubtful || s.damage) {
				if err := blobs.Release(ctx, info.Key, hold.Name); err != nil {
					return nil, err
				}
			}
		}
	}
	return met, nil
}

// weigh asks each node, and not Blobbus, what it still stores.
func (s *site) weigh(ctx context.Context, nc *nats.Conn, v *verdict) error {
	bookkeeping, err := countBookkeeping(ctx, nc)
	if err != nil {
		return err
	}
	v.leaks, v.leaked = nil, 0
	for _, n := range s.nodes {
		replicas, err := n.replicas(ctx)
		if err != nil {
			return err
		}
		for _, r := range replicas {
			var allowed int64
			if r.Name == ledgerStream {
				allowed = bookkeeping
			}
			if r.State.Messages > allowed || r.State.Consumers > 0 {
				v.leaked += r.State.Bytes
				v.leaks = append(v.leaks, fmt.Sprintf("%s on %s has %d messages, %d bytes and %d consumers", r.Name, n.name, r.State.Messages, r.State.Bytes, r.State.Consumers))
			}
		}
	}
	return nil
}

// subjects names what the streams' leaders have, as far as they answer.
func subjects(ctx context.Context, nc *nats.Conn) (found []string) {
	js, err := jetstream.New(nc)
	if err != nil {
		return nil
	}
	for name := range js.StreamNames(ctx).Name() {
		stream, err := js.Stream(ctx, name)
		if err != nil {
			continue
		}
		if info, err := stream.Info(ctx, jetstream.WithSubjectFilter(">")); err == nil {
			for subject, n := range info.State.Subjects {
				found = append(found, fmt.Sprintf("%d messages on %s", n, subject))
			}
		}
	}
	return found
}
