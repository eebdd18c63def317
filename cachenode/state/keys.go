package state

import (
	"encoding/binary"

	"github.com/cockroachdb/pebble/v2"
)

// A Pebble key is
//
//	space (2 bytes) | length of the user's key (uvarint) | user's key | suffix
//
// A space is the range that belongs to one state, or to one side of a join.
// The suffix is a map's entry key or a join's row number, and empty otherwise.
// All before it is the prefix, which is what the Bloom filters hold. No prefix
// begins another, so plain byte order keeps the entries of one key together.
type space uint16

const spaceLen = 2

func (sp space) append(dst []byte) []byte {
	return binary.BigEndian.AppendUint16(dst, uint16(sp))
}

func spaceOf(key []byte) space { return space(binary.BigEndian.Uint16(key)) }

// prefixLen returns the length of a key without its suffix. Pebble also passes it
// the shortened keys of its indexes, which count as having no suffix.
func prefixLen(key []byte) int {
	if len(key) <= spaceLen {
		return len(key)
	}
	size, n := binary.Uvarint(key[spaceLen:])
	if n <= 0 || size > uint64(len(key)-spaceLen-n) {
		return len(key)
	}
	return spaceLen + n + int(size)
}

// appendLimit appends the least key above all that begin with prefix. There is
// always one, because the last space is never given out.
func appendLimit(dst, prefix []byte) []byte {
	last := len(prefix) - 1
	for prefix[last] == 0xff {
		last--
	}
	return append(append(dst, prefix[:last]...), prefix[last]+1)
}

func newComparer() *pebble.Comparer {
	c := *pebble.DefaultComparer
	c.Name = "blobbus.state.keys.v1" // part of the stored format
	c.Split = prefixLen
	return &c
}
