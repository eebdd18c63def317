package streamhold

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/blobbus/blobbus/objectstore/internal/catalog"
	"github.com/blobbus/blobbus/objectstore/internal/jsapi"
	"github.com/blobbus/blobbus/objectstore/internal/ledger"
)

const (
	// lookupGap is the least time between two questions about one subject. The
	// callers that arrive meanwhile share the next answer.
	lookupGap  = 25 * time.Millisecond
	maxLookups = 4096
)

// A subjectLookup finds the streams that store a subject. It is safe to share.
type subjectLookup struct {
	cat     *catalog.Catalog
	mu      sync.Mutex
	answers map[string]*answer
}

type answer struct {
	lock    chan struct{}
	asked   ledger.Time
	streams atomic.Pointer[[]string] // the last that JetStream named
	err     error
}

// streams returns what JetStream answered at or after a time. With an error it
// returns the streams that it knew before.
func (l *subjectLookup) streams(ctx context.Context, subject string, notBefore ledger.Time) ([]string, error) {
	// One question about the first token answers for all replies, and for any
	// other subjects that are used once.
	if first, _, ok := strings.Cut(subject, "."); ok {
		if streams, err := l.ask(ctx, first+".>", notBefore); len(streams) == 0 {
			return nil, err
		}
	}
	return l.ask(ctx, subject, notBefore)
}

func (l *subjectLookup) ask(ctx context.Context, filter string, notBefore ledger.Time) ([]string, error) {
	a := l.answerFor(filter)
	select {
	case a.lock <- struct{}{}:
		defer func() { <-a.lock }()
	case <-ctx.Done():
		return *a.streams.Load(), ctx.Err()
	}
	// The sweep asks about old times, so a failure must not be remembered for long.
	if age := time.Duration(l.cat.Ledger.Now() - a.asked); a.asked < notBefore || a.err != nil && age > prepareAge {
		if err := jsapi.Sleep(ctx, min(lookupGap, lookupGap-age)); err != nil {
			return *a.streams.Load(), err
		}
		a.asked = l.cat.Ledger.Now()
		var streams []string
		if streams, a.err = streamNames(ctx, l.cat.API, filter); a.err == nil {
			a.streams.Store(&streams)
		}
	}
	return *a.streams.Load(), a.err
}

func (l *subjectLookup) answerFor(filter string) *answer {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.answers == nil || len(l.answers) >= maxLookups {
		l.answers = map[string]*answer{}
	}
	if l.answers[filter] == nil {
		l.answers[filter] = &answer{lock: make(chan struct{}, 1)}
		l.answers[filter].streams.Store(new([]string))
	}
	return l.answers[filter]
}

// streamNames lists the streams whose subjects overlap a filter, or all if it is empty.
func streamNames(ctx context.Context, api *jsapi.API, filter string) (names []string, err error) {
	for {
		var page struct {
			Total   int      `json:"total"`
			Streams []string `json:"streams"`
		}
		if err := api.Do(ctx, "STREAM.NAMES", map[string]any{"subject": filter, "offset": len(names)}, &page); err != nil {
			return nil, err
		}
		if names = append(names, page.Streams...); len(names) >= page.Total || len(page.Streams) == 0 {
			return names, nil
		}
	}
}
