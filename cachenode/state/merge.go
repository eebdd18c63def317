package state

import (
	"io"
	"sync"

	"github.com/cockroachdb/pebble/v2"
)

// A merger joins the operands of a key, on reads and in Pebble's background
// work. It puts their frames end to end, which is right for every state, and
// then folds them into one if the key's state has a reduce function. So a
// compaction that runs before that state is declared loses nothing.
type merger struct {
	reducers sync.Map // space to frameReducer
}

// A frameReducer reduces frames to one frame, or returns them as they are.
type frameReducer interface {
	fold(frames []byte, operands int) []byte
}

func (m *merger) pebble() *pebble.Merger {
	return &pebble.Merger{
		Name: "blobbus.state.frames.v1", // part of the stored format
		Merge: func(key, value []byte) (pebble.ValueMerger, error) {
			ops := &operands{merger: m, space: spaceOf(key)}
			return ops, ops.MergeNewer(value)
		},
	}
}

// operands gathers in linear time, where Pebble's own merger copies all it has
// for each older operand.
type operands struct {
	merger *merger
	space  space
	count  int
	buf    []byte // the frames are buf[start:], with room on both sides
	start  int
}

func (o *operands) MergeNewer(value []byte) error {
	o.count++
	o.buf = append(o.buf, value...)
	return nil
}

func (o *operands) MergeOlder(value []byte) error {
	o.count++
	if len(value) > o.start {
		frames := o.buf[o.start:]
		o.start = len(value) + len(frames)
		o.buf = make([]byte, o.start+len(frames))
		copy(o.buf[o.start:], frames)
	}
	o.start -= len(value)
	copy(o.buf[o.start:], value)
	return nil
}

func (o *operands) Finish(bool) ([]byte, io.Closer, error) {
	frames := o.buf[o.start:]
	if o.count > 1 {
		if f, ok := o.merger.reducers.Load(o.space); ok {
			frames = f.(frameReducer).fold(frames, o.count)
		}
	}
	return frames, nil, nil
}
