package work

import (
	"sync"
	"time"
)

// retryPause is how long failed work is left alone, and not logged again.
const retryPause = 10 * time.Second

// Failures remembers what failed lately, and forgets it all every ten seconds.
// Its zero value is ready.
type Failures struct {
	mu    sync.Mutex
	since time.Time
	set   map[any]bool
}

func (f *Failures) current() map[any]bool {
	if time.Since(f.since) > retryPause {
		f.since, f.set = time.Now(), map[any]bool{}
	}
	return f.set
}

// Note remembers a failure, and reports whether it is the first of its kind.
func (f *Failures) Note(what any) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	set := f.current()
	news := !set[what]
	set[what] = true
	return news
}

// Recent reports whether something failed lately.
func (f *Failures) Recent(what any) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.current()[what]
}
