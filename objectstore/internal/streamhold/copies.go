package streamhold

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/blobbus/blobbus/objectstore/internal/ledger"
)

const (
	// A copy may be on its way when its original goes. So a search that finds none
	// is repeated after settleTime, and waits up to maxLagWait for a stream that
	// is behind its origin. NATS does not copy a message that has gone, so a
	// longer wait would find nothing.
	settleTime = time.Second
	maxLagWait = time.Minute

	// silentLink is how long a mirror or a source goes without a heartbeat before
	// its lag says nothing. Heartbeats come every second.
	silentLink = 3 * time.Second
)

// errNotYet says that a search must go on in a later sweep.
var errNotYet = errors.New("the search is not over")

// A search looks for the messages that refer to a hold's blob and have no hold.
type search struct {
	ledger.Binding
	since    ledger.Time // no such message is older
	began    time.Time
	early    bool // the hold has not ended, so a copy that is missed is found later
	captured bool // a stream stores the subject of its core publish

	// One pass reads each stream up to where it ended when the pass came to it.
	ends      map[string]uint64
	empty     map[place]bool // where this pass found nothing
	missed    bool           // this pass found no copy in a stream that may yet get one
	firstPass time.Time      // when the first pass ended
}

func (w *Watcher) newSearch(b ledger.Binding) *search {
	q := &search{Binding: b, since: b.Hold.Since, began: time.Now(), ends: map[string]uint64{}, empty: map[place]bool{}}
	if r := w.cat.Ledger.View.Peek(b.Key).Record; q.since == 0 && r != nil {
		q.since = r.Created // The first release's holds have no time.
	}
	return q
}

func (q *search) id() holdID { return idOf(q.Key, q.Hold) }

// copyName names the hold of a copy in a stream. All copies of one publish have
// the same name there, so each stream holds one of them at a time.
func (q *search) copyName(stream string) string {
	return strings.TrimSuffix(q.Hold.Name, suffixFor(q.Hold.Stream)) + suffixFor(stream)
}

// suffixFor shortens a long stream name, as a hold's name has a limit.
func suffixFor(stream string) string {
	if len(stream) > 64 {
		return fmt.Sprintf(" in %.12s~%.8x", stream, sha256.Sum256([]byte(stream)))
	}
	return " in " + stream
}

// conclude returns nil once every copy has a hold, so that q's may be dropped.
func (s *sweep) conclude(ctx context.Context, q *search) error {
	if s.graph.asked.Before(q.began) || time.Since(q.firstPass) < settleTime {
		return errNotYet
	}
	if err := s.pass(ctx, q); err != nil {
		return err
	}
	if q.missed && q.firstPass.IsZero() {
		q.firstPass = time.Now()
		clear(q.ends)
		clear(q.empty)
		return errNotYet
	}
	return nil
}

// kept ends a search that has bound its own hold to a message, unless it failed.
func (s *sweep) kept(q *search, err error) error {
	if err != nil {
		return err
	}
	delete(s.searches, q.id())
	return errNotYet
}

// pass searches every place once.
func (s *sweep) pass(ctx context.Context, q *search) error {
	h := q.Hold
	if h.Stream == "" {
		return s.passPending(ctx, q)
	}
	var here []place
	if h.Expires != 0 { // The stream was deleted, and may have been restored.
		here = append(here, place{stream: h.Stream, holdName: h.Name, sequence: h.Sequence})
	}
	if s.graph.repeats(h.Stream) {
		here, q.missed = append(here, place{stream: h.Stream, holdName: h.Name}), true
	}
	for _, p := range here {
		if found, err := s.look(ctx, q, p); found || err != nil {
			return s.kept(q, err)
		}
	}
	return s.descend(ctx, q, h.Stream, h.Sequence, map[string]bool{h.Stream: true})
}

// passPending searches for a message whose publisher never said where it went.
func (s *sweep) passPending(ctx context.Context, q *search) (err error) {
	subject := cmp.Or(q.Hold.Subject, q.Hold.Published)
	streams, err := s.subjects.streams(ctx, subject, q.Hold.Expires)
	if err != nil {
		return err
	}
	visited := map[string]bool{}
	for _, stream := range streams {
		visited[stream] = true
		if found, err := s.look(ctx, q, place{stream: stream, holdName: q.Hold.Name, subject: subject}); found || err != nil {
			return s.kept(q, err)
		}
	}
	for _, stream := range streams {
		err = cmp.Or(err, s.descend(ctx, q, stream, 0, visited))
	}
	if q.Hold.Published != "" {
		if err == nil && q.Hold.Subject != "" && !slices.ContainsFunc(streams, s.graph.madeBefore(q.since)) {
			return s.kept(q, s.awaitRestore(ctx, q.Binding))
		}
		return err
	}
	// Its publisher meant it for a stream, and a subject mapping in NATS's
	// configuration, which no client can read, may have sent it to any.
	for _, stream := range streams {
		delete(visited, stream) // It was searched on one subject only.
	}
	for stream, info := range s.graph.streams {
		if len(info.Config.Subjects) > 0 {
			err = cmp.Or(err, s.visit(ctx, q, place{stream: stream, holdName: q.copyName(stream), guess: true}, visited))
		}
	}
	return err
}

// descend searches the streams that copy from origin, where the message had a
// sequence, or 0 if that is not known.
func (s *sweep) descend(ctx context.Context, q *search, origin string, sequence uint64, visited map[string]bool) (err error) {
	for _, target := range s.graph.targets(origin) {
		p := place{stream: target, origin: origin, holdName: q.copyName(target)}
		if s.graph.links[origin][target].mirror && !s.graph.repeats(target) {
			p.sequence = sequence
		}
		err = cmp.Or(err, s.visit(ctx, q, p, visited))
	}
	return err
}

// visit searches one stream. If it has a copy, the copy's hold answers for the
// streams beyond. Otherwise the copy may have passed through, to those.
func (s *sweep) visit(ctx context.Context, q *search, p place, visited map[string]bool) error {
	r := s.cat.Ledger.View.Peek(q.Key).Record
	if visited[p.stream] || !r.Live() {
		return nil
	}
	visited[p.stream] = true
	if h, ok := r.Hold(p.holdName); ok && h.Stream == p.stream {
		return nil
	}
	if !q.empty[p] {
		if found, err := s.look(ctx, q, p); found || err != nil {
			return err
		}
		if s.lags(s.infos[p.stream].info, p) && (q.early || time.Since(q.began) < maxLagWait) {
			delete(q.ends, p.stream)
			return errNotYet
		}
		q.empty[p], q.missed = true, q.missed || p.origin != ""
	}
	return s.descend(ctx, q, p.stream, p.sequence, visited)
}

// lags reports whether a stream may not have received all that its origin sent.
func (s *sweep) lags(info *jetstream.StreamInfo, p place) bool {
	if info == nil || s.graph.streams[p.origin] == nil || p.sequence > 0 && info.State.LastSeq >= p.sequence {
		return false
	}
	return slices.ContainsFunc(append(slices.Clone(info.Sources), info.Mirror), func(from *jetstream.StreamSourceInfo) bool {
		return from != nil && from.Name == p.origin && (from.Lag > 0 || from.Active < 0 || from.Active > silentLink)
	})
}

// holdCopiesEarly gives copies their holds while the original is still there.
// They are then safe when the link between the streams is removed, as at the end
// of a migration, and they count towards their own stream's bytes.
func (s *sweep) holdCopiesEarly(ctx context.Context) (err error) {
	for stream, at := range s.progress {
		if targets := strings.Join(s.graph.targets(stream), " "); targets != at.targets {
			at.copied, at.targets = 0, targets
		}
		if at.targets == "" {
			continue
		}
		for _, b := range s.cat.Ledger.View.Bindings(stream, at.copied, sweepBatch) {
			q := s.newSearch(b)
			q.early = true
			if q.since.Add(settleTime) > s.cat.Ledger.Now() {
				break
			}
			if searchErr := s.descend(ctx, q, stream, b.Hold.Sequence, map[string]bool{stream: true}); searchErr != nil {
				if !errors.Is(searchErr, errNotYet) {
					err = cmp.Or(err, searchErr)
				}
				break
			}
			at.copied = b.Hold.Sequence + 1
		}
	}
	return err
}
