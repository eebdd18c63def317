package agent

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/logship/internal/wire"
)

const maxDuplicates = 8

func (a *Agent) announce() {
	_ = bus.Publish(a.bus, wire.AnnounceSubject(a.bus, a.self.Name), a.self) // The next heartbeat repeats it.
}

func (a *Agent) onAnnounce(id wire.Identity) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if _, known := a.duplicates[id.Instance]; !known && id.Instance != a.self.Instance && len(a.duplicates) < maxDuplicates {
		a.duplicates[id.Instance] = id
		a.cfg.Logger.Warn("another worker has this name: give each its own", "worker", a.self.Name, "other", id.Address(), "host", id.Host, "pid", id.PID)
		a.announce() // The newcomer does not know of this one yet.
	}
}

// answerByName refuses while another agent with this name is alive, so that a
// viewer is never shown one worker's log for the other's.
func (a *Agent) answerByName(ctx context.Context, req wire.Ask) (wire.Answer, error) {
	alive := []string{a.self.String()}
	hello, cancel := context.WithTimeout(ctx, req.Hold())
	defer cancel()
	a.mu.Lock()
	others := maps.Clone(a.duplicates)
	a.mu.Unlock()
	for _, other := range others {
		switch _, err := bus.Call[wire.Identity](hello, a.bus, wire.HelloSubject(a.bus, other.Address()), struct{}{}); {
		case errors.Is(err, bus.ErrNoResponders), errors.Is(err, bus.ErrTimeout):
			a.mu.Lock()
			delete(a.duplicates, other.Instance)
			a.mu.Unlock()
		default:
			alive = append(alive, other.String())
		}
	}
	if len(alive) > 1 {
		slices.Sort(alive)
		return wire.Answer{}, wire.Errorf(wire.ErrDuplicate, "%d workers are named %q: give each its own name, or ask for %s", len(alive), a.self.Name, strings.Join(alive, " or "))
	}
	return a.answer(ctx, req)
}
