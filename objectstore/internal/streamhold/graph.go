package streamhold

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/blobbus/blobbus/objectstore/internal/chunk"
	"github.com/blobbus/blobbus/objectstore/internal/jsapi"
	"github.com/blobbus/blobbus/objectstore/internal/ledger"
	"github.com/blobbus/blobbus/objectstore/internal/work"
)

const (
	// pausePerStream paces the reading of the graph in an account with many streams.
	pausePerStream = 10 * time.Millisecond
	// graphAge is how often the graph is read while no search waits for it.
	graphAge = 5 * time.Second
	// linkMemory is how long a link counts after it has left the configuration.
	// Its copies stay, and holdCopiesEarly finds them in that time.
	linkMemory = 24 * time.Hour
)

// A graph says which streams copy messages from which.
type graph struct {
	streams map[string]*jetstream.StreamInfo
	links   map[string]map[string]link // by origin, then by target
	behind  time.Duration              // the most that a node's clock was seen to be behind the ledger's

	asked time.Time // when the reading of all this began
	next  time.Time // when it may be read again
}

// A link is one stream copying from another.
type link struct {
	mirror bool // a copy has the sequence of its original
	source bool // NATS may store a message again when it resumes the copying
	seen   time.Time
}

func (g *graph) targets(origin string) []string { return slices.Sorted(maps.Keys(g.links[origin])) }

// madeBefore returns a test for streams that existed at a time.
func (g *graph) madeBefore(t ledger.Time) func(stream string) bool {
	return func(stream string) bool {
		return g.streams[stream] != nil && createdOf(g.streams[stream]) <= t.Add(usualSkew)
	}
}

// repeats reports whether a stream can have several copies of one message: by a
// schedule or a source, of its own or of a stream that it copies.
func (g *graph) repeats(stream string) bool {
	visited := map[string]bool{}
	var walk func(string) bool
	walk = func(name string) bool {
		if info := g.streams[name]; visited[name] || info != nil && info.Config.AllowMsgSchedules {
			return true
		}
		visited[name] = true
		for origin, targets := range g.links {
			if l, ok := targets[name]; ok && (l.source || walk(origin)) {
				return true
			}
		}
		return false
	}
	return walk(stream)
}

// refreshGraph reads the graph if a search waits for it, or if it is old and
// some stream holds a blob.
func (w *Watcher) refreshGraph(ctx context.Context) error {
	start := time.Now()
	due := len(w.progress) > 0 && start.Sub(w.graph.asked) > graphAge
	for _, q := range w.searches {
		due = due || w.graph.asked.Before(q.began)
	}
	if !due || start.Before(w.graph.next) {
		return nil
	}
	next := graph{streams: map[string]*jetstream.StreamInfo{}, links: map[string]map[string]link{}, behind: w.graph.behind, asked: start}
	err := w.readStreams(ctx, &next)
	if err == nil {
		err = w.readLinks(ctx, &next)
	}
	if err == nil {
		w.graph = next
	}
	w.graph.next = time.Now().Add(max(time.Since(start), time.Duration(len(next.streams))*pausePerStream))
	return err
}

func (w *Watcher) readStreams(ctx context.Context, g *graph) error {
	names, err := streamNames(ctx, w.cat.API, "")
	if err != nil {
		return err
	}
	var mu sync.Mutex
	return work.InParallel(ctx, slices.DeleteFunc(names, w.isStore), func(name string) error {
		asked := w.cat.Ledger.Now()
		info, err := w.cat.API.Info(ctx, name)
		mu.Lock()
		defer mu.Unlock()
		switch known := w.graph.streams[name]; {
		case err == nil:
			g.streams[name], g.behind = info, max(g.behind, asked.Std().Sub(info.TimeStamp))
		case known != nil:
			g.streams[name] = known // A stream that does not answer cannot have been changed.
		default:
			return fmt.Errorf("keeping the bodies of removed messages, because stream %s may have copies of them: %w", name, err)
		}
		return nil
	})
}

// isStore reports whether a stream is an object store or the ledger, which have no references.
func (w *Watcher) isStore(stream string) bool {
	return strings.HasPrefix(stream, chunk.StreamName("")) || stream == ledger.Stream(w.cat.API.Bus.Namespace())
}

func (w *Watcher) readLinks(ctx context.Context, g *graph) error {
	set := func(origin, target string, l link) {
		if g.links[origin] == nil {
			g.links[origin] = map[string]link{}
		}
		g.links[origin][target] = l
	}
	add := func(origin, target string, l link) {
		l.source, l.seen = l.source || g.links[origin][target].source, g.asked
		set(origin, target, l)
	}
	for name, info := range g.streams {
		if mirror := info.Config.Mirror; mirror != nil {
			add(mirror.Name, name, link{mirror: mirror.External == nil})
		}
		for _, source := range info.Config.Sources {
			add(source.Name, name, link{source: true})
		}
		if republish := info.Config.RePublish; republish != nil && !republish.HeadersOnly {
			targets, err := streamNames(ctx, w.cat.API, filterFor(republish.Destination))
			if err != nil {
				return err
			}
			for _, target := range slices.DeleteFunc(targets, w.isStore) {
				add(name, target, link{})
			}
		}
	}
	for origin, targets := range w.graph.links {
		for target, l := range targets {
			if _, current := g.links[origin][target]; !current && g.streams[target] != nil && g.asked.Sub(l.seen) < linkMemory {
				set(origin, target, l)
			}
		}
	}
	return nil
}

// filterFor returns a filter that matches whatever a republish destination expands to.
func filterFor(destination string) string {
	tokens := strings.Split(destination, ".")
	for i, token := range tokens {
		// A function may expand to several tokens.
		if strings.Contains(token, "{{") || len(token) > 1 && token[0] == '$' && token[1] >= '0' && token[1] <= '9' {
			return strings.Join(append(tokens[:i], ">"), ".")
		}
	}
	return destination
}

type infoResult struct {
	info *jetstream.StreamInfo
	err  error
}

// info returns a stream's state as of this sweep, or nil if there is no such stream.
func (s *sweep) info(ctx context.Context, stream string) (*jetstream.StreamInfo, error) {
	result, ok := s.infos[stream]
	if !ok {
		if s.outOfTime() {
			return nil, errNotYet
		}
		start := time.Now()
		result.info, result.err = s.cat.API.Info(ctx, stream)
		if errors.Is(result.err, jsapi.ErrNoStream) {
			result.err = nil
		} else if result.err != nil {
			result.err = fmt.Errorf("keeping bodies that stream %s may refer to: %w", stream, result.err)
			s.deadline = s.deadline.Add(time.Since(start)) // A stream that is down must not use up the others' time.
		}
		s.infos[stream] = result
	}
	return result.info, result.err
}

func (s *sweep) outOfTime() bool { return time.Now().After(s.deadline) }
