package rpcoffload

import (
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// An ackExtender stops a stream from redelivering messages that wait for a body,
// their own or one ahead of them, by reporting them as in progress.
//
// It keeps them only while bodies move or messages leave. Behind a handler that
// is stuck, they go to another worker as they would without this package.
//
// A nil ackExtender does nothing, for consumers that take no acknowledgements.
type ackExtender struct {
	ackWait time.Duration

	mu       sync.Mutex
	kept     map[jetstream.Msg]*extension
	loading  int
	progress time.Time
	timer    *time.Timer // nil while there is nothing to do
}

type extension struct {
	keeps int // that have not been released yet
	since time.Time
}

// interval is short enough for a message to sit out one unseen, another until
// its first report, and still be in time.
func (e *ackExtender) interval() time.Duration { return e.ackWait / 4 }

// keep starts reporting m, until a matching release.
func (e *ackExtender) keep(m jetstream.Msg) {
	if e == nil {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.kept[m] == nil {
		e.kept[m] = &extension{since: time.Now()}
	}
	e.kept[m].keeps++
	e.noteProgress()
}

// release ends one keep. A message that waited long gets a last report, so that
// its handler has the whole AckWait.
func (e *ackExtender) release(m jetstream.Msg) {
	if e == nil {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if entry := e.kept[m]; entry != nil {
		if entry.keeps--; entry.keeps == 0 {
			delete(e.kept, m)
			if time.Since(entry.since) > e.ackWait/20 {
				_ = m.InProgress()
			}
		}
	}
	e.noteProgress()
}

// await keeps m, and every other kept message, for as long as its body takes.
func (e *ackExtender) await(m jetstream.Msg) (done func()) {
	if e == nil {
		return func() {}
	}
	e.keep(m)
	e.addLoading(1)
	return func() {
		e.addLoading(-1)
		e.release(m)
	}
}

func (e *ackExtender) addLoading(n int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.loading += n
}

// forget lets every message go, for a consumer that has stopped.
func (e *ackExtender) forget() {
	if e == nil {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	clear(e.kept)
	e.noteProgress()
}

func (e *ackExtender) noteProgress() {
	e.progress = time.Now()
	switch {
	case len(e.kept) > 0 && e.timer == nil:
		e.timer = time.AfterFunc(e.interval(), e.tick)
	case len(e.kept) == 0 && e.timer != nil && e.timer.Stop():
		e.timer = nil
	}
}

func (e *ackExtender) tick() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.timer = nil
	if e.loading == 0 && time.Since(e.progress) > e.ackWait {
		return
	}
	for m := range e.kept {
		err := m.InProgress()
		if errors.Is(err, jetstream.ErrMsgAlreadyAckd) || errors.Is(err, nats.ErrConnectionClosed) {
			delete(e.kept, m)
		}
	}
	if len(e.kept) > 0 {
		e.timer = time.AfterFunc(e.interval(), e.tick)
	}
}
