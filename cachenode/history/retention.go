package history

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// retention decides which archives have been kept long enough.
type retention struct {
	count int
	age   time.Duration
}

// expired returns the archives to delete now, jobs ahead of applications, and
// when the next will be too old, or the zero time. An application and its jobs
// stay or go together, by the latest end among them.
func (r retention) expired(archives []Archive, now time.Time) (gone []Archive, next time.Time) {
	ends := map[subject]time.Time{}
	for _, a := range archives {
		if end, ok := ends[a.group()]; !ok || a.End.After(end) {
			ends[a.group()] = a.End
		}
	}
	byEnd := slices.SortedFunc(maps.Keys(ends), func(a, b subject) int {
		return cmp.Or(ends[b].Compare(ends[a]), cmp.Compare(a.id, b.id), cmp.Compare(a.typ, b.typ))
	})
	for i, group := range byEnd {
		due := ends[group].Add(r.age)
		if (r.count > 0 && i >= r.count) || (r.age > 0 && !due.After(now)) {
			delete(ends, group)
		} else if r.age > 0 {
			next = due
		}
	}
	for _, t := range []Type{Job, Application} {
		for _, a := range archives {
			if _, kept := ends[a.group()]; !kept && a.Type == t {
				gone = append(gone, a)
			}
		}
	}
	return gone, next
}
