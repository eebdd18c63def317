package state

import "iter"

// A List keeps a list of values for each key. Appending does not read the
// list; reading it takes all of it into memory, so a Map suits millions of
// values under one key better.
type List[K comparable, V any] struct {
	keyed  keyed[K]
	values *coder[V]
	frames []byte
}

// NewList declares the list state of that name, with whatever the restored
// checkpoint held of it.
func NewList[K comparable, V any](s *Store, name string, opts ...Option) (*List[K, V], error) {
	values, err := newValueCoder[V](name, opts)
	if err != nil {
		return nil, err
	}
	keyed, err := newKeyed[K](s, name, "list", 1)
	if err != nil {
		return nil, err
	}
	return &List[K, V]{keyed: keyed, values: values}, nil
}

// Get returns a copy of key's list, oldest value first, or nil if it is empty.
func (l *List[K, V]) Get(key K) ([]V, error) {
	frames, _, err := l.keyed.get(key)
	if err != nil {
		return nil, err
	}
	return l.values.decodeFrames(nil, frames)
}

// Append adds values to the end of key's list.
func (l *List[K, V]) Append(key K, values ...V) error {
	if len(values) == 0 {
		return l.keyed.store.engine.err()
	}
	if err := l.encode(values); err != nil {
		return err
	}
	return l.keyed.accumulate(key, l.frames, concatenate)
}

// Set replaces key's list.
func (l *List[K, V]) Set(key K, values []V) error {
	if len(values) == 0 {
		return l.Clear(key)
	}
	if err := l.encode(values); err != nil {
		return err
	}
	return l.keyed.put(opSet, key, l.frames)
}

// Clear empties key's list.
func (l *List[K, V]) Clear(key K) error { return l.keyed.put(opDelete, key, nil) }

// Keys yields the keys whose lists are not empty when the loop begins, in no
// promised order.
func (l *List[K, V]) Keys() iter.Seq2[K, error] { return l.keyed.allKeys() }

func (l *List[K, V]) encode(values []V) (err error) {
	l.frames = l.frames[:0]
	for _, v := range values {
		if l.frames, err = l.values.appendFrame(l.frames, v); err != nil {
			return err
		}
		if len(l.frames) > maxValueSize {
			l.frames = nil
			return invalidf("%s and those given with it take over %d bytes: append fewer at a time, or use a Map", l.values.what, maxValueSize)
		}
	}
	return nil
}

func concatenate(buf []byte, _ int, operand []byte) ([]byte, error) {
	return append(buf, operand...), nil
}
