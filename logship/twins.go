package logship

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/blobbus/blobbus/bus"
)

// identity is what an agent says of itself.
type identity struct {
	Name     string    `msgpack:"name"`
	Instance string    `msgpack:"instance"`
	Host     string    `msgpack:"host"`
	PID      int       `msgpack:"pid"`
	Started  time.Time `msgpack:"started"`
}

func (id identity) address() string { return id.Name + instanceMark + id.Instance }

func (id identity) String() string {
	return fmt.Sprintf("%q (process %d on %.64q)", id.address(), id.PID, id.Host)
}

const maxTwins = 8

// twins are the other agents that have announced this agent's name.
type twins struct {
	mu    sync.Mutex
	known map[string]identity
}

func (t *twins) add(id identity) (isNew bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, ok := t.known[id.Instance]; ok || len(t.known) >= maxTwins {
		return false
	}
	if t.known == nil {
		t.known = map[string]identity{}
	}
	t.known[id.Instance] = id
	return true
}

func (t *twins) list() []identity {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Values(t.known))
}

func (t *twins) forget(id identity) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.known, id.Instance)
}

func (a *Agent) announce() {
	_ = bus.Publish(a.bus, announceSubject(a.bus, a.self.Name), a.self) // The next heartbeat repeats it.
}

func (a *Agent) onAnnounce(id identity) {
	if id.Instance != a.self.Instance && a.twins.add(id) {
		a.cfg.Logger.Warn("another worker has this name: give each its own", "worker", a.self.Name, "other", id.address(), "host", id.Host, "pid", id.PID)
		a.announce() // The newcomer does not know of this one yet.
	}
}

// answerByName refuses while a twin is alive, so that a viewer is never shown
// one worker's log for the other's.
func (a *Agent) answerByName(ctx context.Context, req ask) (answer, error) {
	alive := []string{a.self.String()}
	hello, cancel := context.WithTimeout(ctx, req.hold())
	defer cancel()
	for _, twin := range a.twins.list() {
		switch _, err := bus.Call[identity](hello, a.bus, helloSubject(a.bus, twin.address()), struct{}{}); {
		case errors.Is(err, bus.ErrNoResponders), errors.Is(err, bus.ErrTimeout):
			a.twins.forget(twin)
		default:
			alive = append(alive, twin.String())
		}
	}
	if len(alive) > 1 {
		slices.Sort(alive)
		return answer{}, errorf(ErrDuplicate, "%d workers are named %q: give each its own name, or ask for %s", len(alive), a.self.Name, strings.Join(alive, " or "))
	}
	return a.answer(ctx, req)
}
