package state

import "github.com/cockroachdb/pebble/v2"

// A scanner reads the entries of one key after another, as they were when it
// first read. Keys in rising order are the cheapest.
type scanner struct {
	engine *engine
	iter   *pebble.Iterator
	limit  []byte
}

func (s *scanner) open(opts *pebble.IterOptions) (err error) {
	if s.iter, err = s.engine.db.NewIter(opts); err != nil {
		return s.engine.fail(err)
	}
	s.engine.scans++
	return nil
}

// scan calls fn with each entry under prefix until it returns false or an error.
func (s *scanner) scan(prefix []byte, fn func(key, value []byte) (bool, error)) error {
	if s.iter == nil {
		// Most data is in the last level, whose filters Pebble skips by default.
		if err := s.open(&pebble.IterOptions{UseL6Filters: s.engine.prefixFilter}); err != nil {
			return err
		}
	}
	var valid bool
	if s.engine.prefixFilter {
		valid = s.iter.SeekPrefixGE(prefix)
	} else {
		s.limit = appendLimit(s.limit[:0], prefix)
		s.iter.SetBounds(prefix, s.limit)
		valid = s.iter.SeekGE(prefix)
	}
	for ; valid; valid = s.iter.Next() {
		value, err := s.iter.ValueAndErr()
		if err != nil {
			return s.engine.fail(err)
		}
		if more, err := fn(s.iter.Key(), value); !more || err != nil {
			return err
		}
	}
	return s.engine.fail(s.iter.Error())
}

func (s *scanner) close() {
	if s.iter != nil {
		_ = s.engine.fail(s.iter.Close())
		s.engine.scans--
	}
}

// scanKeys calls fn with each user's key in sp until it returns false or an error.
func (e *engine) scanKeys(sp space, fn func(key []byte) (bool, error)) error {
	s := scanner{engine: e}
	defer s.close()
	if err := s.open(&pebble.IterOptions{LowerBound: sp.append(nil), UpperBound: (sp + 1).append(nil)}); err != nil {
		return err
	}
	for valid := s.iter.First(); valid; {
		key, suffix, err := cutFrame(s.iter.Key()[spaceLen:])
		if err != nil {
			return err
		}
		if more, err := fn(key); !more || err != nil {
			return err
		}
		if len(suffix) == 0 {
			valid = s.iter.Next()
			continue
		}
		s.limit = appendLimit(s.limit[:0], s.iter.Key()[:prefixLen(s.iter.Key())])
		valid = s.iter.SeekGE(s.limit)
	}
	return e.fail(s.iter.Error())
}

// clear deletes every entry under prefix. It deletes them one by one, since a
// range deletion would slow every later read of the memtable.
func (e *engine) clear(prefix []byte) error {
	s := scanner{engine: e}
	defer s.close()
	return e.batch(func(write writeFunc) error {
		return s.scan(prefix, func(key, _ []byte) (bool, error) {
			return true, write(opDelete, key, nil)
		})
	})
}
