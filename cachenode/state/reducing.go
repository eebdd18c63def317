package state

import (
	"iter"
	"sync"
	"sync/atomic"
)

// longChain is how many operands a read may fold before it stores the result,
// so that a key which is read as often as it is added to stays cheap to read.
const longChain = 8

// A Reducing keeps, for each key, the reduction of all the values added to it:
// a count, a sum, a maximum. Adding does not read what is stored.
type Reducing[K comparable, V any] struct {
	keyed   keyed[K]
	reducer reducer[V]
	shared  *sharedReducer[V]
	frame   []byte
}

// NewReducing declares the reducing state of that name, with whatever the
// restored checkpoint held of it.
//
// Values are reduced in the order they were added but in any grouping, at any
// time and on any goroutine. So reduce must be associative and must depend on
// nothing but its arguments, which it may change.
func NewReducing[K comparable, V any](s *Store, name string, reduce func(older, newer V) V, opts ...Option) (*Reducing[K, V], error) {
	if reduce == nil {
		return nil, invalidf("state %q needs a reduce function, such as state.Sum", name)
	}
	values, err := newValueCoder[V](name, opts)
	if err != nil {
		return nil, err
	}
	keyed, err := newKeyed[K](s, name, "reducing", 1)
	if err != nil {
		return nil, err
	}
	shared := &sharedReducer[V]{}
	shared.reducers.New = func() any {
		return &reducer[V]{newCoder[V](values.what, values.limit, values.codec), reduce}
	}
	s.engine.merger.reducers.Store(keyed.space, shared)
	return &Reducing[K, V]{keyed: keyed, reducer: reducer[V]{values, reduce}, shared: shared}, nil
}

// Sum is the reduce function of counters and sums. A sum of floating-point
// numbers may round differently from one run to the next.
func Sum[N ~int | ~int8 | ~int16 | ~int32 | ~int64 | ~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~float32 | ~float64](a, b N) N {
	return a + b
}

// Add reduces value into what key has.
func (r *Reducing[K, V]) Add(key K, value V) (err error) {
	if r.frame, err = r.reducer.values.appendFrame(r.frame[:0], value); err != nil {
		return err
	}
	return r.keyed.accumulate(key, r.frame, r.reducer.combine)
}

// Get returns the reduction of the values added to key, and whether there were any.
func (r *Reducing[K, V]) Get(key K) (value V, found bool, err error) {
	before := r.shared.operands.Load()
	frames, found, err := r.keyed.get(key)
	if err != nil || !found {
		return value, false, err
	}
	if value, err = r.reducer.total(frames); err != nil {
		return value, false, err
	}
	// A compaction counts here too, which costs no more than a needless write.
	if r.shared.operands.Load()-before >= longChain {
		r.frame = append(r.frame[:0], frames...)
		err = r.keyed.put(opSet, key, r.frame)
	}
	return value, err == nil, err
}

// Clear forgets the values added to key.
func (r *Reducing[K, V]) Clear(key K) error { return r.keyed.put(opDelete, key, nil) }

// Keys yields the keys that have a value when the loop begins, in no promised order.
func (r *Reducing[K, V]) Keys() iter.Seq2[K, error] { return r.keyed.allKeys() }

// A reducer applies a reduce function to frames, for one goroutine.
type reducer[V any] struct {
	values *coder[V]
	reduce func(older, newer V) V
}

func (r *reducer[V]) total(frames []byte) (V, error) {
	total, frames, err := r.values.decodeFrame(frames)
	if err != nil {
		return total, err
	}
	return r.extend(total, frames)
}

func (r *reducer[V]) extend(total V, frames []byte) (V, error) {
	for len(frames) > 0 {
		v, rest, err := r.values.decodeFrame(frames)
		if err != nil {
			return v, err
		}
		total, frames = r.reduce(total, v), rest
	}
	return total, nil
}

// combine is a combiner.
func (r *reducer[V]) combine(buf []byte, at int, operand []byte) ([]byte, error) {
	total, err := r.total(buf[at:])
	if err != nil {
		return nil, err
	}
	if total, err = r.extend(total, operand); err != nil {
		return nil, err
	}
	return r.values.appendFrame(buf[:at], total)
}

// A sharedReducer is the frameReducer that Pebble's goroutines use.
type sharedReducer[V any] struct {
	reducers sync.Pool
	operands atomic.Int64 // folded so far
}

// fold leaves the frames alone if they cannot be reduced: the error, or the
// panic, then reaches the caller who reads that key instead of a compaction.
func (s *sharedReducer[V]) fold(frames []byte, operands int) (folded []byte) {
	defer func() {
		if recover() != nil {
			folded = frames
		}
	}()
	s.operands.Add(int64(operands))
	r := s.reducers.Get().(*reducer[V])
	folded, err := r.combine(frames, 0, nil)
	s.reducers.Put(r)
	if err != nil {
		return frames
	}
	return folded
}
