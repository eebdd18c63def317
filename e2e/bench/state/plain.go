package main

import (
	"bytes"
	"encoding/binary"
	"errors"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/vmihailenco/msgpack/v5"
)

// plain is the peer: Pebble used directly and tuned for this work. It has the
// same memory, all of it Pebble's, Bloom filters at every level, no write-ahead
// log, fixed-width keys, and a msgpack encoder and decoder that it reuses.
type plain struct {
	db      *pebble.DB
	keyBuf  []byte
	out     bytes.Buffer
	in      bytes.Reader
	encoder *msgpack.Encoder
	decoder *msgpack.Decoder
}

type quiet struct{ pebble.Logger }

func (quiet) Infof(string, ...any) {}

func openPlain(dir string, memory int64) (*plain, error) {
	opts := &pebble.Options{
		FormatMajorVersion:          pebble.FormatTableFormatV6,
		DisableWAL:                  true,
		CacheSize:                   memory,
		MemTableSize:                uint64(memory / 4),
		MemTableStopWritesThreshold: 3,
		L0CompactionThreshold:       4,
		L0StopWritesThreshold:       24,
		LBaseMaxBytes:               memory,
		Logger:                      quiet{pebble.DefaultLogger},
	}
	opts.Experimental.ReadSamplingMultiplier = -1
	for i := range opts.Levels {
		opts.Levels[i].FilterPolicy = bloom.FilterPolicy(10)
		opts.TargetFileSizes[i] = memory / 4
	}
	db, err := pebble.Open(dir, opts)
	if err != nil {
		return nil, err
	}
	p := &plain{db: db}
	p.encoder, p.decoder = msgpack.NewEncoder(&p.out), msgpack.NewDecoder(&p.in)
	return p, nil
}

// key is valid until the next key.
func (p *plain) key(table byte, parts ...uint64) []byte {
	p.keyBuf = append(p.keyBuf[:0], table)
	for _, part := range parts {
		p.keyBuf = binary.BigEndian.AppendUint64(p.keyBuf, part)
	}
	return p.keyBuf
}

func (p *plain) decode(data []byte, v any) error {
	p.in.Reset(data)
	return p.decoder.Decode(v)
}

// read calls fn with the value of key, if it has one.
func (p *plain) read(key []byte, fn func([]byte) error) (found bool, err error) {
	data, closer, err := p.db.Get(key)
	if errors.Is(err, pebble.ErrNotFound) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	return true, errors.Join(fn(data), closer.Close())
}

func (p *plain) get(key []byte, v any) (found bool, err error) {
	return p.read(key, func(data []byte) error { return p.decode(data, v) })
}

func (p *plain) set(key []byte, v any) error {
	p.out.Reset()
	return p.setAfterOut(key, v)
}

// extend adds v to the end of key's value, without decoding what is there.
func (p *plain) extend(key []byte, v any) error {
	p.out.Reset()
	if _, err := p.read(key, func(data []byte) error { _, err := p.out.Write(data); return err }); err != nil {
		return err
	}
	return p.setAfterOut(key, v)
}

func (p *plain) setAfterOut(key []byte, v any) error {
	if err := p.encoder.Encode(v); err != nil {
		return err
	}
	return p.db.Set(key, p.out.Bytes(), pebble.NoSync)
}

// scan calls fn with each value whose key begins with table and id.
func (p *plain) scan(table byte, id uint64, fn func([]byte) error) error {
	p.key(table, id)
	split := len(p.keyBuf)
	bounds := binary.BigEndian.AppendUint64(append(p.keyBuf, table), id+1)
	p.keyBuf = bounds
	iter, err := p.db.NewIter(&pebble.IterOptions{LowerBound: bounds[:split], UpperBound: bounds[split:]})
	if err != nil {
		return err
	}
	for iter.First(); iter.Valid() && err == nil; iter.Next() {
		err = fn(iter.Value())
	}
	return errors.Join(err, iter.Close())
}
