package ledger

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// Random histories of rules are compared with a map of holds. Each rule is also
// applied twice, and must leave the record that it was given untouched.
func TestRulesAgreeWithAModelAndMayBeRepeated(t *testing.T) {
	type modelHold struct {
		expires   Time
		receivers int
		acked     map[string]bool
	}
	const retention = 5
	for seed := range uint64(300) {
		dice := rand.New(rand.NewPCG(seed, 0))
		kind := []wire.Kind{wire.Artifact, wire.Message}[seed%2]
		r := &Record{Key: wire.NewKey("job", kind, make([]byte, 32), wire.NewID()), Holds: []Hold{{Name: "a"}}}
		model, idle, gone := map[string]*modelHold{"a": {}}, Time(0), false
		for now := Time(1); now < 60 && !gone; now++ {
			name, held := string(rune('a'+dice.IntN(3))), len(model) > 0
			var rule func(*Record) *Record
			switch dice.IntN(5) {
			case 0:
				spec := wire.HoldSpec{Name: name, TTL: time.Duration(dice.IntN(8)), Receivers: dice.IntN(4)}
				rule = func(r *Record) *Record {
					next, err := r.SetHold(NewHold(spec, now, 0))
					require.NoError(t, err)
					return next
				}
				h := &modelHold{receivers: spec.Receivers, acked: map[string]bool{}}
				if old := model[name]; old != nil && old.receivers == h.receivers {
					h.acked = old.acked
				}
				if model[name] = h; spec.TTL > 0 {
					h.expires = now.Add(spec.TTL)
				}
			case 1:
				rule = func(r *Record) *Record { return r.Release(name, now) }
				delete(model, name)
			case 2:
				receiver := fmt.Sprint(dice.IntN(3))
				rule = func(r *Record) *Record { return r.Ack(name, receiver, now) }
				if h := model[name]; h != nil && h.receivers > 0 {
					if h.acked[receiver] = true; len(h.acked) == h.receivers {
						delete(model, name)
					}
				}
			case 3:
				rule = func(r *Record) *Record { return r.Expire(now) }
				maps.DeleteFunc(model, func(_ string, h *modelHold) bool { return h.expires != 0 && h.expires <= now })
			case 4:
				rule = func(r *Record) *Record { return r.Evict(now - retention) }
				gone = !held && idle <= now-retention
			}
			if held && len(model) == 0 {
				idle, gone = now, kind == wire.Message
			}

			before := fmt.Sprintf("%+v", *r)
			next := rule(r)
			require.Equal(t, before, fmt.Sprintf("%+v", *r), "seed %d", seed)
			require.Equal(t, gone, next.Deleting, "seed %d at %d", seed, now)
			count := 0
			for _, h := range model {
				count += max(1, h.receivers-len(h.acked))
			}
			require.Equal(t, count, next.RefCount(), "seed %d at %d", seed, now)
			if r = next; !gone {
				require.Equal(t, r, rule(r), "seed %d at %d", seed, now)
			}
		}
	}
}

func TestPutNeverShortensAnEarlierPutsHold(t *testing.T) {
	for _, c := range []struct{ old, joined, want Time }{{0, 5, 0}, {5, 0, 0}, {9, 5, 9}, {5, 9, 9}} {
		r, err := (&Record{Holds: []Hold{{Name: "job", Expires: c.old}}}).Join(Hold{Name: "job", Expires: c.joined})
		require.NoError(t, err)
		require.Equal(t, []Hold{{Name: "job", Expires: c.want}}, r.Holds)
	}
}

func TestHoldsHaveALimit(t *testing.T) {
	r := &Record{Holds: make([]Hold, wire.MaxHolds)}
	_, err := r.SetHold(Hold{Name: "one more"})
	require.ErrorIs(t, err, bus.ErrInvalid)
}
