package rpcoffload

import (
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// A keeper stops a stream from redelivering messages that wait for a body,
// their own or one ahead of them, by reporting them as in progress.
//
// It keeps them only while bodies move or messages leave. Behind a handler that
// is stuck, they go to another worker as they would without this package.
//
// A nil keeper does nothing, for consumers that take no acknowledgements.
type keeper struct {
	ackWait time.Duration

	mu       sync.Mutex
	kept     map[jetstream.Msg]*keeping
	loading  int
	progress time.Time
	timer    *time.Timer // nil while there is nothing to do
}

type keeping struct {
	claims int
	since  time.Time
}

// interval is short enough for a message to sit out one unseen, another until
// its first report, and still be in time.
func (k *keeper) interval() time.Duration { return k.ackWait / 4 }

// keep starts reporting m, until a matching release.
func (k *keeper) keep(m jetstream.Msg) {
	if k == nil {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.kept[m] == nil {
		k.kept[m] = &keeping{since: time.Now()}
	}
	k.kept[m].claims++
	k.noteProgress()
}

// release ends one keep. A message that waited long gets a last report, so that
// its handler has the whole AckWait.
func (k *keeper) release(m jetstream.Msg) {
	if k == nil {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if entry := k.kept[m]; entry != nil {
		if entry.claims--; entry.claims == 0 {
			delete(k.kept, m)
			if time.Since(entry.since) > k.ackWait/20 {
				_ = m.InProgress()
			}
		}
	}
	k.noteProgress()
}

// await keeps m, and every other kept message, for as long as its body takes.
func (k *keeper) await(m jetstream.Msg) (done func()) {
	if k == nil {
		return func() {}
	}
	k.keep(m)
	k.addLoading(1)
	return func() {
		k.addLoading(-1)
		k.release(m)
	}
}

func (k *keeper) addLoading(n int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.loading += n
}

// forget lets every message go, for a consumer that has stopped.
func (k *keeper) forget() {
	if k == nil {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	clear(k.kept)
	k.noteProgress()
}

func (k *keeper) noteProgress() {
	k.progress = time.Now()
	switch {
	case len(k.kept) > 0 && k.timer == nil:
		k.timer = time.AfterFunc(k.interval(), k.tick)
	case len(k.kept) == 0 && k.timer != nil && k.timer.Stop():
		k.timer = nil
	}
}

func (k *keeper) tick() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.timer = nil
	if k.loading == 0 && time.Since(k.progress) > k.ackWait {
		return
	}
	for m := range k.kept {
		err := m.InProgress()
		if errors.Is(err, jetstream.ErrMsgAlreadyAckd) || errors.Is(err, nats.ErrConnectionClosed) {
			delete(k.kept, m)
		}
	}
	if len(k.kept) > 0 {
		k.timer = time.AfterFunc(k.interval(), k.tick)
	}
}
