package state

const (
	gateWindow  = 4096 // lookups between verdicts
	poorHitRate = 0.1
)

// A gate decides whether one state's keys enter the cache. It shuts when the
// cache is full and seldom has what this state asks for, so that a state with
// scattered keys neither pays for the cache nor pushes the others out.
type gate struct {
	shut          bool
	lookups, hits int
	evictions     int64  // the cache's count when this window began
	lastRead      uint64 // hash of the key just read, or 0
}

// observe counts a lookup, given how many entries the cache has ever evicted.
func (g *gate) observe(hit bool, evictions int64) {
	g.lookups++
	if hit {
		g.hits++
	}
	if g.lookups < gateWindow {
		return
	}
	// Misses say nothing while the cache is still filling.
	full := g.shut || evictions > g.evictions
	g.shut = full && float64(g.hits) < poorHitRate*gateWindow
	g.lookups, g.hits, g.evictions = 0, 0, evictions
}

// recentMisses remembers some of the keys that a shut gate turned away. One
// that comes back soon is let in, so hot keys are cached even then, and their
// hits open the gate again.
type recentMisses []uint32

func (r recentMisses) again(hash uint64) bool {
	slot, mark := &r[uint32(hash)%uint32(len(r))], uint32(hash>>32)
	seen := *slot == mark
	*slot = mark
	return seen
}
