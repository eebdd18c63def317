package state

const (
	admissionWindow = 4096 // lookups between decisions
	poorHitRate     = 0.1
)

// An admission decides whether one state's keys enter the cache. They bypass it
// while it is full and seldom has what this state asks for, so that a state with
// scattered keys neither pays for the cache nor pushes the others out.
type admission struct {
	bypass        bool
	lookups, hits int
	evictions     int64  // the cache's count when this window began
	lastRead      uint64 // hash of the key just read, or 0
}

// observe counts a lookup, given how many entries the cache has ever evicted.
func (a *admission) observe(hit bool, evictions int64) {
	a.lookups++
	if hit {
		a.hits++
	}
	if a.lookups < admissionWindow {
		return
	}
	// Misses say nothing while the cache is still filling.
	full := a.bypass || evictions > a.evictions
	a.bypass = full && float64(a.hits) < poorHitRate*admissionWindow
	a.lookups, a.hits, a.evictions = 0, 0, evictions
}

// recentMisses remembers some of the keys that bypassed the cache. One that comes
// back soon is admitted, so hot keys are cached even then, and their hits end the
// bypass.
type recentMisses []uint32

func (r recentMisses) again(hash uint64) bool {
	slot, mark := &r[uint32(hash)%uint32(len(r))], uint32(hash>>32)
	seen := *slot == mark
	*slot = mark
	return seen
}
