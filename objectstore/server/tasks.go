package server

import (
	"context"
	"errors"
	"sync"
	"time"
)

const (
	maxTasks = 1024
	// Small blobs have slots of their own, so that they do not wait behind a
	// few copies of gigabytes.
	smallBlob  = 4 << 20
	smallSlots = 32
	largeSlots = 4

	// pollLimit is how long a call waits for a task before it answers that it
	// is pending. It is shorter than a caller's wait before it repeats a call.
	pollLimit = 700 * time.Millisecond
)

// errPending is how a step says that its task goes on.
var errPending = errors.New("still under way")

// A task is work on a blob's bytes, which may outlast the call that asked.
type task struct {
	done    chan struct{}
	finding finding
	err     error
}

// tasks runs a bounded number of tasks, and one of each name.
type tasks struct {
	ctx          context.Context
	small, large chan struct{}
	group        sync.WaitGroup

	mu      sync.Mutex
	running map[string]*task
}

func newTasks(ctx context.Context) *tasks {
	return &tasks{ctx: ctx, small: make(chan struct{}, smallSlots), large: make(chan struct{}, largeSlots), running: map[string]*task{}}
}

// launch starts work or joins the task of that name. With too many waiting it
// returns nil: a caller asks again, and housekeeping finds what is left.
func (ts *tasks) launch(name string, size int64, work func(context.Context) (finding, error)) *task {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if t := ts.running[name]; t != nil || len(ts.running) == maxTasks || ts.ctx.Err() != nil {
		return t
	}
	t := &task{done: make(chan struct{})}
	ts.running[name] = t
	slots := ts.large
	if size <= smallBlob {
		slots = ts.small
	}
	ts.group.Go(func() {
		slots <- struct{}{}
		if t.err = ts.ctx.Err(); t.err == nil {
			t.finding, t.err = work(ts.ctx)
		}
		<-slots
		ts.mu.Lock()
		delete(ts.running, name)
		ts.mu.Unlock()
		close(t.done)
	})
	return t
}

// wait returns when every task has ended. Their context must have ended first.
func (ts *tasks) wait() {
	ts.mu.Lock() // No launch is between its check and its start after this.
	clear(ts.running)
	ts.mu.Unlock()
	ts.group.Wait()
}

// poll waits a little for a task, and returns its error or errPending.
func (t *task) poll(ctx context.Context) error {
	timer := time.NewTimer(pollLimit)
	defer timer.Stop()
	var done chan struct{}
	if t != nil {
		done = t.done
	}
	select {
	case <-done:
		return t.err
	case <-timer.C:
		return errPending
	case <-ctx.Done():
		return ctx.Err()
	}
}
