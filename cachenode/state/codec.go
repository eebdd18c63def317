package state

import (
	"bytes"
	"fmt"
	"reflect"

	"github.com/vmihailenco/msgpack/v5"
)

const (
	maxKeySize   = 64 << 10
	maxValueSize = 64 << 20
)

// A Codec encodes values in place of msgpack. Both methods are given a pointer
// to the value, and may be called from several goroutines at once.
type Codec interface {
	Marshal(v any) ([]byte, error)
	Unmarshal(data []byte, v any) error
}

// An Option changes how one state is stored.
type Option func(*options)

type options struct{ codec Codec }

// WithCodec encodes the state's values with c. Keys are always msgpack.
func WithCodec(c Codec) Option { return func(o *options) { o.codec = c } }

// A coder encodes and decodes one type without allocating, for one goroutine.
type coder[T any] struct {
	what  string // such as `a key of state "visits"`
	limit int
	codec Codec // nil for msgpack

	value     T
	reflected reflect.Value // of value
	out       bytes.Buffer
	in        bytes.Reader
	encoder   *msgpack.Encoder
	decoder   *msgpack.Decoder
}

func newCoder[T any](what string, limit int, codec Codec) *coder[T] {
	c := &coder[T]{what: what, limit: limit, codec: codec}
	c.reflected = reflect.ValueOf(&c.value).Elem()
	c.encoder = msgpack.NewEncoder(&c.out)
	c.decoder = msgpack.NewDecoder(&c.in)
	return c
}

// newKeyCoder also returns the shape of K. Keys leave out field names and the
// width of integers, so that neither can change what a key finds.
func newKeyCoder[K comparable](name string) (*coder[K], string, error) {
	shape, err := keyShape(reflect.TypeFor[K]())
	if err != nil {
		return nil, "", invalidf("state %q cannot have keys of type %v: %v", name, reflect.TypeFor[K](), err)
	}
	c := newCoder[K](fmt.Sprintf("a key of state %q", name), maxKeySize, nil)
	c.encoder.UseCompactInts(true)
	c.encoder.UseArrayEncodedStructs(true)
	return c, shape, nil
}

func newValueCoder[V any](name string, opts []Option) (*coder[V], error) {
	var o options
	for _, opt := range opts {
		opt(&o)
	}
	if o.codec == nil {
		if err := checkValueType(reflect.TypeFor[V](), map[reflect.Type]bool{}); err != nil {
			return nil, invalidf("state %q cannot have values of type %v: %v", name, reflect.TypeFor[V](), err)
		}
	}
	return newCoder[V](fmt.Sprintf("a value of state %q", name), maxValueSize, o.codec), nil
}

// encode returns bytes that are valid until the next encode.
func (c *coder[T]) encode(v T) (data []byte, err error) {
	c.value = v
	if c.codec != nil {
		data, err = c.codec.Marshal(&c.value)
	} else {
		c.out.Reset()
		err = c.encoder.EncodeValue(c.reflected)
		data = c.out.Bytes()
	}
	c.reflected.SetZero()
	if err != nil {
		return nil, fmt.Errorf("encode %s: %w", c.what, err)
	}
	if len(data) > c.limit {
		c.out = bytes.Buffer{}
		return nil, invalidf("%s takes %d bytes, over the limit of %d: store it as a blob and keep the blob's key", c.what, len(data), c.limit)
	}
	return data, nil
}

// decode returns a value that shares no memory with data.
func (c *coder[T]) decode(data []byte) (v T, err error) {
	if c.codec != nil {
		err = c.codec.Unmarshal(bytes.Clone(data), &c.value)
	} else {
		c.in.Reset(data)
		err = c.decoder.DecodeValue(c.reflected)
	}
	v, c.value = c.value, v
	if err != nil {
		return c.value, fmt.Errorf("decode %s as %v (was it written with another type or codec?): %w", c.what, c.reflected.Type(), err)
	}
	return v, nil
}

func (c *coder[T]) appendFrame(dst []byte, v T) ([]byte, error) {
	data, err := c.encode(v)
	if err != nil {
		return dst, err
	}
	return appendFrame(dst, data), nil
}

// decodeFrame decodes the first of frames.
func (c *coder[T]) decodeFrame(frames []byte) (v T, rest []byte, err error) {
	data, rest, err := cutFrame(frames)
	if err != nil {
		return v, nil, fmt.Errorf("decode %s: %w", c.what, err)
	}
	v, err = c.decode(data)
	return v, rest, err
}

// decodeFrames appends the value of each frame to dst.
func (c *coder[T]) decodeFrames(dst []T, frames []byte) ([]T, error) {
	for len(frames) > 0 {
		v, rest, err := c.decodeFrame(frames)
		if err != nil {
			return nil, err
		}
		dst, frames = append(dst, v), rest
	}
	return dst, nil
}
