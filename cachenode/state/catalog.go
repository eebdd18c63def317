package state

import "math"

// The catalog says what the spaces of the database hold. It travels with each
// checkpoint, and keeps the states that this worker has not declared.
type catalog struct {
	States    map[string]declaration `msgpack:"states"`
	NextSpace space                  `msgpack:"next_space"`
	NextRow   uint64                 `msgpack:"next_row"` // of any join
}

type declaration struct {
	Space space  `msgpack:"space"`
	Kind  string `msgpack:"kind"` // such as "value by string"
}

// declare returns the first of a state's spaces.
func (s *Store) declare(name, kind string, spaces space) (space, error) {
	if err := s.engine.err(); err != nil {
		return 0, err
	}
	d, known := s.catalog.States[name]
	switch {
	case name == "":
		return 0, invalidf("a state needs a name, by which it is found in a checkpoint")
	case s.declared[name]:
		return 0, invalidf("state %q is already declared: share the first one or choose another name", name)
	case known && d.Kind != kind:
		return 0, invalidf("state %q was stored as a %s and is now declared as a %s: declare it as it was or choose another name", name, d.Kind, kind)
	case !known && s.catalog.NextSpace > math.MaxUint16-spaces:
		return 0, invalidf("no room for state %q among %d others: put what varies in the key, not in the name", name, len(s.catalog.States))
	case !known:
		d = declaration{Space: s.catalog.NextSpace, Kind: kind}
		s.catalog.States[name] = d
		s.catalog.NextSpace += spaces
	}
	s.declared[name] = true
	return d.Space, nil
}
