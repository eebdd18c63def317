package state

import (
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strings"
)

const (
	groupOverhead = 128      // a group and its share of the index
	maxRowSize    = 16 << 10 // a row ends with the record that passes this
)

// A Join is the inner join of two streams by key. It keeps the records of
// both, and emits each pair of a left and a right record with equal keys once.
//
// Records wait in a batch until it is full, Flush is called or a checkpoint is
// taken. The stored records of a key are then read once for all its new ones.
type Join[K comparable, L, R any] struct {
	name  string
	keyed keyed[K]
	left  side[L]
	right side[R]
	emit  func(K, L, R) error

	groups   map[string]*group[K]
	size     int
	emitting bool
}

// A group is the waiting records of one key.
type group[K comparable] struct {
	key    K
	framed string    // the key, as it follows a space
	frames [2][]byte // left, right
}

// A side stores its records in numbered rows under their key.
type side[T any] struct {
	space   space
	values  *coder[T]
	waiting []T // of the group being processed
}

// batcher is a Join of any type.
type batcher interface {
	Flush() error
	idle() bool
}

// NewJoin declares the join of that name, with whatever records the restored
// checkpoint held of it.
//
// Pairs reach emit in no promised order, during a call to the Join or to
// Checkpoint. It may use any other state of the Store, joins included, and must
// not change the records, which other pairs share. If it fails, the Store stops.
func NewJoin[K comparable, L, R any](s *Store, name string, emit func(key K, left L, right R) error, opts ...Option) (*Join[K, L, R], error) {
	if emit == nil {
		return nil, invalidf("join %q needs a function to emit its pairs to", name)
	}
	j := &Join[K, L, R]{name: name, emit: emit, groups: map[string]*group[K]{}}
	var err error
	if j.left.values, err = newValueCoder[L](name, opts); err != nil {
		return nil, err
	}
	if j.right.values, err = newValueCoder[R](name, opts); err != nil {
		return nil, err
	}
	if j.keyed, err = newKeyed[K](s, name, "join", 2); err != nil {
		return nil, err
	}
	j.left.space, j.right.space = j.keyed.space, j.keyed.space+1
	s.joins = append(s.joins, j)
	return j, nil
}

// AddLeft adds a record of the left stream.
func (j *Join[K, L, R]) AddLeft(key K, record L) error {
	data, err := j.left.values.encode(record)
	if err != nil {
		return err
	}
	return j.add(key, 0, data)
}

// AddRight adds a record of the right stream.
func (j *Join[K, L, R]) AddRight(key K, record R) error {
	data, err := j.right.values.encode(record)
	if err != nil {
		return err
	}
	return j.add(key, 1, data)
}

// Flush emits the pairs of every record added so far. Call it when the input
// pauses, and before reading what emit writes.
func (j *Join[K, L, R]) Flush() error {
	if err := j.ready(); err != nil || len(j.groups) == 0 {
		return err
	}
	groups := slices.SortedFunc(maps.Values(j.groups), func(a, b *group[K]) int { return strings.Compare(a.framed, b.framed) })
	clear(j.groups)
	j.size = 0
	return j.process(groups...)
}

// Clear emits the pairs that key is still due, then forgets its records on
// both sides. Nothing else ever removes a record.
func (j *Join[K, L, R]) Clear(key K) error {
	framed, err := j.frame(key)
	if err != nil {
		return err
	}
	lefts, rights := append(j.left.space.append(nil), framed...), append(j.right.space.append(nil), framed...)
	if g := j.groups[string(framed)]; g != nil {
		delete(j.groups, g.framed)
		j.size -= g.size()
		if err := j.process(g); err != nil {
			return err
		}
	}
	if err := j.keyed.store.engine.clear(lefts); err != nil {
		return err
	}
	return j.keyed.store.engine.clear(rights)
}

func (j *Join[K, L, R]) idle() bool { return len(j.groups) == 0 && !j.emitting }

func (j *Join[K, L, R]) ready() error {
	if err := j.keyed.store.engine.err(); err != nil || !j.emitting {
		return err
	}
	return invalidf("join %q is in the middle of a batch: its emit function must not call it or take a checkpoint", j.name)
}

func (j *Join[K, L, R]) frame(key K) ([]byte, error) {
	if err := j.ready(); err != nil {
		return nil, err
	}
	prefix, err := j.keyed.prefix(key)
	if err != nil {
		return nil, err
	}
	return prefix[spaceLen:], nil
}

func (g *group[K]) size() int {
	return groupOverhead + 2*len(g.framed) + cap(g.frames[0]) + cap(g.frames[1])
}

func (j *Join[K, L, R]) add(key K, side int, record []byte) error {
	framed, err := j.frame(key)
	if err != nil {
		return err
	}
	g := j.groups[string(framed)]
	if g == nil {
		g = &group[K]{key: key, framed: string(framed)}
		j.groups[g.framed] = g
	} else {
		j.size -= g.size()
	}
	g.frames[side] = appendFrame(slices.Grow(g.frames[side], len(record)+2), record)
	j.size += g.size()
	if s := j.keyed.store; j.size > s.joinBudget/len(s.joins) {
		return j.Flush()
	}
	return nil
}

// process emits the pairs that groups add to the join, and stores their records.
func (j *Join[K, L, R]) process(groups ...*group[K]) error {
	s := j.keyed.store
	// No two groups share a key, so none needs to see what another stores, and
	// one scanner a side serves them all.
	lefts, rights := scanner{engine: s.engine}, scanner{engine: s.engine}
	defer lefts.close()
	defer rights.close()

	// If emit panics this stays set, which prevents a checkpoint of half a batch.
	j.emitting = true
	err := s.engine.batch(func(write writeFunc) error {
		for _, g := range groups {
			if err := j.pair(g, &lefts, &rights); err != nil {
				return fmt.Errorf("join %q: %w", j.name, err)
			}
			for i, frames := range g.frames {
				if err := j.store(write, j.keyed.space+space(i), g, frames); err != nil {
					return err
				}
			}
		}
		return nil
	})
	j.emitting = false
	return err
}

// pair emits new lefts with stored rights, new rights with stored lefts, and
// the new with the new.
func (j *Join[K, L, R]) pair(g *group[K], lefts, rights *scanner) (err error) {
	if j.left.waiting, err = j.left.values.decodeFrames(j.left.waiting[:0], g.frames[0]); err != nil {
		return err
	}
	if j.right.waiting, err = j.right.values.decodeFrames(j.right.waiting[:0], g.frames[1]); err != nil {
		return err
	}
	withNewLefts := func(r R) error {
		return each(j.left.waiting, func(l L) error { return j.emit(g.key, l, r) })
	}
	withNewRights := func(l L) error {
		return each(j.right.waiting, func(r R) error { return j.emit(g.key, l, r) })
	}
	if len(j.left.waiting) > 0 {
		j.keyed.store.joinScans++
		if err := j.right.scan(rights, j.rowPrefix(j.right.space, g), withNewLefts); err != nil {
			return err
		}
	}
	if len(j.right.waiting) > 0 {
		j.keyed.store.joinScans++
		if err := j.left.scan(lefts, j.rowPrefix(j.left.space, g), withNewRights); err != nil {
			return err
		}
	}
	return each(j.left.waiting, withNewRights)
}

func (j *Join[K, L, R]) rowPrefix(sp space, g *group[K]) []byte {
	j.keyed.buf = append(sp.append(j.keyed.buf[:0]), g.framed...)
	return j.keyed.buf
}

// store writes frames as few rows.
func (j *Join[K, L, R]) store(write writeFunc, sp space, g *group[K], frames []byte) (err error) {
	catalog := &j.keyed.store.catalog
	for len(frames) > 0 {
		rest := frames
		for len(rest) > 0 && len(frames)-len(rest) < maxRowSize {
			if _, rest, err = cutFrame(rest); err != nil {
				return err
			}
		}
		j.keyed.buf = binary.BigEndian.AppendUint64(j.rowPrefix(sp, g), catalog.NextRow)
		catalog.NextRow++
		if err := write(opSet, j.keyed.buf, frames[:len(frames)-len(rest)]); err != nil {
			return err
		}
		frames = rest
	}
	return nil
}

// scan calls fn with each stored record under prefix.
func (sd *side[T]) scan(s *scanner, prefix []byte, fn func(T) error) error {
	return s.scan(prefix, func(_, frames []byte) (bool, error) {
		for len(frames) > 0 {
			record, rest, err := sd.values.decodeFrame(frames)
			if err == nil {
				err = fn(record)
			}
			if err != nil {
				return false, err
			}
			frames = rest
		}
		return true, nil
	})
}

func each[T any](items []T, fn func(T) error) error {
	for _, item := range items {
		if err := fn(item); err != nil {
			return err
		}
	}
	return nil
}
