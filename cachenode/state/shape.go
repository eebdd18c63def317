package state

import (
	"encoding"
	"fmt"
	"reflect"
	"strings"

	"github.com/vmihailenco/msgpack/v5"
)

// keyShape describes how keys of type t are encoded. It refuses the types for
// which equal keys could be encoded differently, or different keys alike.
func keyShape(t reflect.Type) (string, error) {
	if encodesItself(t) {
		return "custom", nil
	}
	switch t.Kind() {
	case reflect.Bool, reflect.String:
		return t.Kind().String(), nil
	case reflect.Int, reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int64,
		reflect.Uint, reflect.Uint8, reflect.Uint16, reflect.Uint32, reflect.Uint64:
		return "int", nil
	case reflect.Array:
		if t.Elem().Kind() == reflect.Uint8 {
			return fmt.Sprintf("[%d]byte", t.Len()), nil
		}
		elem, err := keyShape(t.Elem())
		return fmt.Sprintf("[%d]%s", t.Len(), elem), err
	case reflect.Struct:
		return structShape(t)
	}
	return "", fmt.Errorf("%v has no single encoding: use strings, integers, booleans, or arrays and structs of them", t)
}

func structShape(t reflect.Type) (string, error) {
	var shapes []string
	for field := range t.Fields() {
		if tag, _, _ := strings.Cut(field.Tag.Get("msgpack"), ","); !field.IsExported() || tag == "-" {
			return "", fmt.Errorf(`msgpack would leave out the field %s: export it, without a "-" tag`, field.Name)
		}
		shape, err := keyShape(field.Type)
		if err != nil {
			return "", err
		}
		shapes = append(shapes, shape)
	}
	return "{" + strings.Join(shapes, ", ") + "}", nil
}

// checkValueType refuses a struct with no exported field, of which msgpack
// would store nothing and say nothing.
func checkValueType(t reflect.Type, seen map[reflect.Type]bool) error {
	if seen[t] || encodesItself(t) {
		return nil
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return checkValueType(t.Elem(), seen)
	case reflect.Struct:
		stored := t.Size() == 0
		for field := range t.Fields() {
			if (!field.IsExported() && !field.Anonymous) || field.Tag.Get("msgpack") == "-" {
				continue
			}
			stored = true
			if field.Anonymous {
				continue // such as a mutex, which is not meant to be stored
			}
			if err := checkValueType(field.Type, seen); err != nil {
				return err
			}
		}
		if !stored {
			return fmt.Errorf("msgpack would store nothing of %v: export its fields or use WithCodec", t)
		}
	}
	return nil
}

func encodesItself(t reflect.Type) bool {
	switch reflect.Zero(reflect.PointerTo(t)).Interface().(type) {
	case msgpack.CustomEncoder, msgpack.Marshaler, encoding.BinaryMarshaler, encoding.TextMarshaler:
		return true
	}
	return false
}
