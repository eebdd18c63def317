package state

import "iter"

// A Map keeps a map from M to V for each key. Each entry is stored by itself,
// so a map may be larger than memory.
type Map[K, M comparable, V any] struct {
	keyed   keyed[K]
	mapKeys *coder[M]
	values  *coder[V]
}

// An Entry is one element of a key's map.
type Entry[M comparable, V any] struct {
	Key   M
	Value V
}

// NewMap declares the map state of that name, with whatever the restored
// checkpoint held of it.
func NewMap[K, M comparable, V any](s *Store, name string, opts ...Option) (*Map[K, M, V], error) {
	mapKeys, shape, err := newKeyCoder[M](name)
	if err != nil {
		return nil, err
	}
	values, err := newValueCoder[V](name, opts)
	if err != nil {
		return nil, err
	}
	keyed, err := newKeyed[K](s, name, "map of "+shape, 1)
	if err != nil {
		return nil, err
	}
	return &Map[K, M, V]{keyed: keyed, mapKeys: mapKeys, values: values}, nil
}

// Get returns a copy of one value in key's map, and whether it is there.
func (m *Map[K, M, V]) Get(key K, mapKey M) (value V, found bool, err error) {
	entryKey, err := m.entryKey(key, mapKey)
	if err != nil {
		return value, false, err
	}
	data, found, err := m.keyed.store.engine.get(entryKey)
	if err != nil || !found {
		return value, false, err
	}
	value, err = m.values.decode(data)
	return value, err == nil, err
}

// Set adds or replaces one entry of key's map.
func (m *Map[K, M, V]) Set(key K, mapKey M, value V) error {
	data, err := m.values.encode(value)
	if err != nil {
		return err
	}
	return m.write(opSet, key, mapKey, data)
}

// Delete removes one entry of key's map, if it is there.
func (m *Map[K, M, V]) Delete(key K, mapKey M) error { return m.write(opDelete, key, mapKey, nil) }

// All yields the entries that key's map has when the loop begins, in no
// promised order. The loop may change the map.
func (m *Map[K, M, V]) All(key K) iter.Seq2[Entry[M, V], error] {
	return sequence(func(yield func(Entry[M, V]) bool) error {
		prefix, err := m.keyed.prefix(key)
		if err != nil {
			return err
		}
		s := scanner{engine: m.keyed.store.engine}
		defer s.close()
		return s.scan(prefix, func(entryKey, data []byte) (_ bool, err error) {
			var e Entry[M, V]
			if e.Key, err = m.mapKeys.decode(entryKey[len(prefix):]); err != nil {
				return false, err
			}
			e.Value, err = m.values.decode(data)
			return err == nil && yield(e), err
		})
	})
}

// Clear empties key's map.
func (m *Map[K, M, V]) Clear(key K) error {
	prefix, err := m.keyed.prefix(key)
	if err != nil {
		return err
	}
	return m.keyed.store.engine.clear(prefix)
}

// Keys yields the keys whose maps are not empty when the loop begins, in no
// promised order.
func (m *Map[K, M, V]) Keys() iter.Seq2[K, error] { return m.keyed.allKeys() }

func (m *Map[K, M, V]) entryKey(key K, mapKey M) ([]byte, error) {
	prefix, err := m.keyed.prefix(key)
	if err != nil {
		return nil, err
	}
	suffix, err := m.mapKeys.encode(mapKey)
	m.keyed.buf = append(prefix, suffix...)
	return m.keyed.buf, err
}

func (m *Map[K, M, V]) write(op op, key K, mapKey M, value []byte) error {
	entryKey, err := m.entryKey(key, mapKey)
	if err != nil {
		return err
	}
	e := m.keyed.store.engine
	return e.write(e.db, op, entryKey, value)
}
