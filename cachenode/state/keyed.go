package state

import "iter"

// keyed is what every kind of state has: a space, and keys in it.
type keyed[K comparable] struct {
	store     *Store
	space     space
	keys      *coder[K]
	admission admission
	buf       []byte
}

func newKeyed[K comparable](s *Store, name, kind string, spaces space) (keyed[K], error) {
	keys, shape, err := newKeyCoder[K](name)
	if err != nil {
		return keyed[K]{}, err
	}
	sp, err := s.declare(name, kind+" by "+shape, spaces)
	return keyed[K]{store: s, space: sp, keys: keys}, err
}

// prefix encodes key, and fails if the store is closed or broken. What it
// returns is valid until the state's next call.
func (k *keyed[K]) prefix(key K) (prefix []byte, err error) {
	if err := k.store.engine.err(); err != nil {
		return nil, err
	}
	k.buf, err = k.keys.appendFrame(k.space.append(k.buf[:0]), key)
	return k.buf, err
}

// get and put are for the states that keep one Pebble value for a key.
func (k *keyed[K]) get(key K) ([]byte, bool, error) {
	prefix, err := k.prefix(key)
	if err != nil {
		return nil, false, err
	}
	return k.store.cache.get(&k.admission, prefix)
}

func (k *keyed[K]) put(op op, key K, value []byte) error {
	prefix, err := k.prefix(key)
	if err != nil {
		return err
	}
	return k.store.cache.put(&k.admission, op, prefix, value)
}

func (k *keyed[K]) accumulate(key K, operand []byte, combine combiner) error {
	prefix, err := k.prefix(key)
	if err != nil {
		return err
	}
	return k.store.cache.accumulate(&k.admission, prefix, operand, combine)
}

func (k *keyed[K]) allKeys() iter.Seq2[K, error] {
	return sequence(func(yield func(K) bool) error {
		if err := k.store.engine.err(); err != nil {
			return err
		}
		if err := k.store.cache.flush(); err != nil {
			return err
		}
		return k.store.engine.scanKeys(k.space, func(data []byte) (bool, error) {
			key, err := k.keys.decode(data)
			return err == nil && yield(key), err
		})
	})
}

// sequence turns a walk into an iterator whose last item is the walk's error, if any.
func sequence[T any](walk func(yield func(T) bool) error) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		more := true
		err := walk(func(item T) bool {
			more = yield(item, nil)
			return more
		})
		if err != nil && more {
			var zero T
			yield(zero, err)
		}
	}
}
