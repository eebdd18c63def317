package state

import "iter"

// A Value keeps one value for each key.
type Value[K comparable, V any] struct {
	keyed  keyed[K]
	values *coder[V]
}

// NewValue declares the value state of that name, with whatever the restored
// checkpoint held of it.
func NewValue[K comparable, V any](s *Store, name string, opts ...Option) (*Value[K, V], error) {
	values, err := newValueCoder[V](name, opts)
	if err != nil {
		return nil, err
	}
	keyed, err := newKeyed[K](s, name, "value", 1)
	if err != nil {
		return nil, err
	}
	return &Value[K, V]{keyed: keyed, values: values}, nil
}

// Get returns a copy of key's value, and whether it has one.
func (v *Value[K, V]) Get(key K) (value V, found bool, err error) {
	data, found, err := v.keyed.get(key)
	if err != nil || !found {
		return value, false, err
	}
	value, err = v.values.decode(data)
	return value, err == nil, err
}

// Set replaces key's value.
func (v *Value[K, V]) Set(key K, value V) error {
	data, err := v.values.encode(value)
	if err != nil {
		return err
	}
	return v.keyed.put(opSet, key, data)
}

// Clear removes key's value, if it has one.
func (v *Value[K, V]) Clear(key K) error { return v.keyed.put(opDelete, key, nil) }

// Keys yields the keys that have a value when the loop begins, in no promised order.
func (v *Value[K, V]) Keys() iter.Seq2[K, error] { return v.keyed.allKeys() }
