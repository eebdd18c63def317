package main

import (
	"iter"
	"math/rand/v2"

	"github.com/blobbus/blobbus/cachenode/state"
	"github.com/blobbus/blobbus/e2e/examples/auctions/nexmark"
)

// The works in this file each use one kind of state. Their result is a sum,
// weighted by key, of what is stored or read.

type record struct {
	Count int64  `msgpack:"n"`
	Text  string `msgpack:"text"`
}

func plus(a, b record) record { return record{Count: a.Count + b.Count, Text: a.Text} }

// input is the keys of a work's steps, and a text for each key.
type input struct {
	keys  []uint64
	texts []string
	sum   int64 // of keys
}

func newInput(size size, skewed bool) input {
	random := rand.New(rand.NewPCG(1, 1))
	key, text := nexmark.Keys(random, size.keys, skewed), nexmark.Texts(random)
	var in input
	for range size.steps {
		in.keys = append(in.keys, key())
		in.sum += int64(in.keys[len(in.keys)-1])
	}
	for range size.keys {
		in.texts = append(in.texts, text(200))
	}
	return in
}

// weigh is the result of a work that counts each step under its key.
func (in input) weigh(count func(key uint64) (int64, error)) func() (any, error) {
	return func() (any, error) {
		var sum int64
		for key := range uint64(len(in.texts)) {
			n, err := count(key)
			if err != nil {
				return nil, err
			}
			sum += int64(key) * n
		}
		return sum, nil
	}
}

// writeBack empties the write-back cache into Pebble, as listing keys does.
func writeBack(keys iter.Seq2[uint64, error]) func() error {
	return func() error {
		for _, err := range keys {
			return err
		}
		return nil
	}
}

// plainUpdates is the peer of both valueWork and sumWork.
func (in input) plainUpdates(p *plain) program {
	var r record
	return program{
		load: func(i int) error { return p.set(p.key('v', uint64(i)), &record{Text: in.texts[i]}) },
		step: func(i int) error {
			if _, err := p.get(p.key('v', in.keys[i]), &r); err != nil {
				return err
			}
			r.Count++
			return p.set(p.key('v', in.keys[i]), &r)
		},
		result: in.weigh(func(key uint64) (int64, error) {
			_, err := p.get(p.key('v', key), &r)
			return r.Count, err
		}),
	}
}

func counts(get func(uint64) (record, bool, error)) func(uint64) (int64, error) {
	return func(key uint64) (int64, error) {
		r, _, err := get(key)
		return r.Count, err
	}
}

// valueWork reads a value, changes it and writes it back.
func valueWork(in input) work {
	return work{want: in.sum, peer: in.plainUpdates, ours: func(s *state.Store) (program, error) {
		v, err := state.NewValue[uint64, record](s, "values")
		if err != nil {
			return program{}, err
		}
		return program{
			load: func(i int) error { return v.Set(uint64(i), record{Text: in.texts[i]}) },
			step: func(i int) error {
				r, _, err := v.Get(in.keys[i])
				if err != nil {
					return err
				}
				r.Count++
				return v.Set(in.keys[i], r)
			},
			settle: writeBack(v.Keys()),
			result: in.weigh(counts(v.Get)),
		}, nil
	}}
}

// sumWork adds to a counter, and with readBack reads it after every addition.
func sumWork(in input, readBack bool) work {
	return work{want: in.sum, peer: in.plainUpdates, ours: func(s *state.Store) (program, error) {
		r, err := state.NewReducing[uint64](s, "sums", plus)
		if err != nil {
			return program{}, err
		}
		return program{
			load: func(i int) error { return r.Add(uint64(i), record{Text: in.texts[i]}) },
			step: func(i int) error {
				err := r.Add(in.keys[i], record{Count: 1})
				if err == nil && readBack {
					_, _, err = r.Get(in.keys[i])
				}
				return err
			},
			settle: writeBack(r.Keys()),
			result: in.weigh(counts(r.Get)),
		}, nil
	}}
}

// listWork appends a one-byte element to a list that starts with a text.
func listWork(in input) work {
	return work{
		want: in.sum,
		ours: func(s *state.Store) (program, error) {
			l, err := state.NewList[uint64, string](s, "lists")
			if err != nil {
				return program{}, err
			}
			return program{
				load:   func(i int) error { return l.Append(uint64(i), in.texts[i]) },
				step:   func(i int) error { return l.Append(in.keys[i], "") },
				settle: writeBack(l.Keys()),
				result: in.weigh(func(key uint64) (int64, error) {
					list, err := l.Get(key)
					return int64(len(list) - 1), err
				}),
			}, nil
		},
		peer: func(p *plain) program {
			return program{
				load: func(i int) error { return p.set(p.key('l', uint64(i)), in.texts[i]) },
				step: func(i int) error { return p.extend(p.key('l', in.keys[i]), "") },
				result: in.weigh(func(key uint64) (n int64, err error) {
					_, err = p.read(p.key('l', key), func(data []byte) error {
						var text string
						err := p.decode(data, &text)
						n = int64(p.in.Len())
						return err
					})
					return n, err
				}),
			}
		},
	}
}

// mapWork reads maps of two entries, written at scattered times, which every
// fourth key has and the others lack. It scans a key's map, or gets one entry.
func mapWork(in input, scan bool) work {
	const spacing, entries = 4, 2
	maps := len(in.texts) / spacing
	order := rand.New(rand.NewPCG(2, 2)).Perm(len(in.texts))
	// The load writes each entry twice, as many writes as there are keys.
	place := func(i int) (key, entry uint64) {
		return uint64(order[i] % maps * spacing), uint64(order[i] / maps % entries)
	}
	var want int64
	for _, key := range in.keys {
		if key%spacing == 0 && scan {
			want += entries * int64(key)
		} else if key%spacing == 0 {
			want += int64(key)
		}
	}
	build := func(set func(key, entry uint64, r record) error, read func(key uint64) (int64, error)) program {
		var sum int64
		return program{
			load: func(i int) error {
				key, entry := place(i)
				return set(key, entry, record{Count: int64(key), Text: in.texts[i] + in.texts[key]})
			},
			step: func(i int) error {
				n, err := read(in.keys[i])
				sum += n
				return err
			},
			result: func() (any, error) { return sum, nil },
		}
	}
	return work{
		want: want,
		ours: func(s *state.Store) (program, error) {
			m, err := state.NewMap[uint64, uint64, record](s, "maps")
			return build(m.Set, func(key uint64) (sum int64, _ error) {
				if !scan {
					r, _, err := m.Get(key, 0)
					return r.Count, err
				}
				for e, err := range m.All(key) {
					if err != nil {
						return 0, err
					}
					sum += e.Value.Count
				}
				return sum, nil
			}), err
		},
		peer: func(p *plain) program {
			var r record
			set := func(key, entry uint64, r record) error { return p.set(p.key('m', key, entry), &r) }
			return build(set, func(key uint64) (sum int64, err error) {
				add := func(data []byte) error {
					err := p.decode(data, &r)
					sum += r.Count
					return err
				}
				if scan {
					err = p.scan('m', key, add)
				} else {
					_, err = p.read(p.key('m', key, 0), add)
				}
				return sum, err
			})
		},
	}
}
