package state

import (
	"bytes"
	"hash/maphash"
	"slices"
)

const (
	entryOverhead = 96  // an entry's slot and its share of the index
	evictionRun   = 256 // slots looked at for one batch of write-backs
)

// The cache is a hash table of encoded values in front of Pebble, written back
// on eviction and before a checkpoint. It keeps bytes rather than Go values so
// that its size is known and a caller can never change a value in place.
// With a budget of zero it passes everything through.
type cache struct {
	engine   *engine
	merge    bool // whether accumulate may leave the read out
	budget   int
	maxEntry int

	seed    maphash.Seed
	index   map[uint64]int32 // key's hash to slot
	entries []entry
	free    []int32
	hand    int // of the clock that picks what to evict
	size    int
	missed  recentMisses

	hits, misses, bypasses, evictions int64
}

type entry struct {
	buf    []byte // key, then value; nil in a free slot
	hash   uint64
	keyLen int32
	op     op   // with opMerge, the value is an operand to add to what Pebble has
	dirty  bool // not yet written to Pebble
	used   bool // read or written since the clock's hand last passed
}

func (e *entry) key() []byte   { return e.buf[:e.keyLen] }
func (e *entry) value() []byte { return e.buf[e.keyLen:] }

// A combiner adds an operand to the value in buf[at:] and returns the new buf.
// If it fails, buf is as it was.
type combiner func(buf []byte, at int, operand []byte) ([]byte, error)

func newCache(e *engine, budget int, merge bool) *cache {
	missed := make(recentMisses, 1+budget/1024)
	return &cache{
		engine: e, merge: merge, budget: budget, maxEntry: min(budget/16, 64<<10),
		seed: maphash.MakeSeed(), index: map[uint64]int32{}, missed: missed,
	}
}

// get returns bytes that are valid until the next call to the cache.
func (c *cache) get(a *admission, key []byte) ([]byte, bool, error) {
	e, hash, admit := c.lookup(a, key, true)
	if e != nil {
		if e.op != opMerge {
			return e.value(), e.op == opSet, nil
		}
		if err := c.drop(e); err != nil {
			return nil, false, err
		}
	}
	value, found, err := c.engine.get(key)
	if err != nil || !admit || len(key)+len(value) > c.maxEntry {
		return value, found, err
	}
	loaded := entry{hash: hash, op: opDelete}
	if found {
		loaded.op = opSet
	}
	return value, found, c.insert(loaded, key, value)
}

// put sets or deletes key.
func (c *cache) put(a *admission, op op, key, value []byte) error {
	e, hash, admit := c.lookup(a, key, false)
	if e == nil {
		return c.add(hash, admit, op, key, value)
	}
	e.op = op
	return c.update(e, append(e.key(), value...))
}

// accumulate adds an operand to the value of key.
func (c *cache) accumulate(a *admission, key, operand []byte, combine combiner) error {
	e, hash, admit := c.lookup(a, key, false)
	switch {
	case e != nil && e.op == opDelete:
		e.op = opSet
		return c.update(e, append(e.key(), operand...))
	case e != nil:
		buf, err := combine(e.buf, int(e.keyLen), operand)
		if err != nil {
			return err
		}
		return c.update(e, buf)
	case c.merge:
		return c.add(hash, admit, opMerge, key, operand)
	}
	value, found, err := c.engine.get(key)
	if err != nil {
		return err
	}
	if found {
		if operand, err = combine(value, 0, operand); err != nil {
			return err
		}
	}
	return c.add(hash, admit, opSet, key, operand)
}

// lookup finds the entry of key, or else says whether it should get one.
func (c *cache) lookup(a *admission, key []byte, read bool) (e *entry, hash uint64, admit bool) {
	if c.budget == 0 {
		return nil, 0, false
	}
	hash = maphash.Bytes(c.seed, key)
	if slot, ok := c.index[hash]; ok && bytes.Equal(c.entries[slot].key(), key) {
		e = &c.entries[slot]
	}
	// The write that follows a read always finds its key, which is no sign
	// that the key is hot.
	follows := !read && hash == a.lastRead
	a.lastRead = 0
	if follows {
		return e, hash, !a.bypass
	}
	if read {
		a.lastRead = hash
	}
	a.observe(e != nil, c.evictions)
	if e != nil {
		c.hits++
		e.used = true
		return e, hash, true
	}
	c.misses++
	if a.bypass && !c.missed.again(hash) {
		c.bypasses++
		return nil, hash, false
	}
	return nil, hash, true
}

// add takes a write to a key that has no entry.
func (c *cache) add(hash uint64, admit bool, op op, key, value []byte) error {
	if !admit || len(key)+len(value) > c.maxEntry {
		return c.engine.write(c.engine.db, op, key, value)
	}
	return c.insert(entry{hash: hash, op: op, dirty: true}, key, value)
}

func (c *cache) insert(e entry, key, value []byte) error {
	if slot, ok := c.index[e.hash]; ok { // another key with the same hash
		if err := c.drop(&c.entries[slot]); err != nil {
			return err
		}
	}
	e.buf, e.keyLen = slices.Concat(key, value), int32(len(key))
	c.size += cap(e.buf) + entryOverhead
	if err := c.shrink(); err != nil {
		return err
	}
	slot := int32(len(c.entries))
	if n := len(c.free); n > 0 {
		slot, c.free = c.free[n-1], c.free[:n-1]
		c.entries[slot] = e
	} else {
		c.entries = append(c.entries, e)
	}
	c.index[e.hash] = slot
	return nil
}

func (c *cache) update(e *entry, buf []byte) error {
	c.size += cap(buf) - cap(e.buf)
	e.buf, e.dirty = buf, true
	if len(buf) > c.maxEntry {
		return c.drop(e)
	}
	return c.shrink()
}

// drop removes an entry, writing it back if need be.
func (c *cache) drop(e *entry) error {
	if e.dirty {
		if err := c.engine.write(c.engine.db, e.op, e.key(), e.value()); err != nil {
			return err
		}
	}
	c.size -= cap(e.buf) + entryOverhead
	c.free = append(c.free, c.index[e.hash])
	delete(c.index, e.hash)
	*e = entry{}
	return nil
}

// shrink evicts the entries that were not used lately until the rest fit.
func (c *cache) shrink() error {
	for c.size > c.budget {
		c.hand = (c.hand + 1) % len(c.entries)
		e := &c.entries[c.hand]
		if e.buf == nil || e.used {
			e.used = false
			continue
		}
		if e.dirty {
			// Its cold neighbours are next to go, and one batch is cheaper than many.
			run := c.entries[c.hand:min(c.hand+evictionRun, len(c.entries))]
			if err := c.writeBack(run, func(e *entry) bool { return !e.used }); err != nil {
				return err
			}
		}
		c.evictions++
		if e.buf != nil {
			if err := c.drop(e); err != nil {
				return err
			}
		}
	}
	return nil
}

// flush makes Pebble hold everything that the cache does.
func (c *cache) flush() error {
	return c.writeBack(c.entries, func(*entry) bool { return true })
}

// writeBack writes the chosen dirty entries, in key order because a memtable
// takes them fastest that way.
func (c *cache) writeBack(entries []entry, chosen func(*entry) bool) error {
	dirty := make([]*entry, 0, evictionRun)
	for i := range entries {
		if e := &entries[i]; e.dirty && chosen(e) {
			dirty = append(dirty, e)
		}
	}
	slices.SortFunc(dirty, func(a, b *entry) int { return bytes.Compare(a.key(), b.key()) })
	return c.engine.batch(func(write writeFunc) error {
		for _, e := range dirty {
			if err := write(e.op, e.key(), e.value()); err != nil {
				return err
			}
			e.dirty = false
			if e.op == opMerge { // an operand must not be written twice
				if err := c.drop(e); err != nil {
					return err
				}
			}
		}
		return nil
	})
}
