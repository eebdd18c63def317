package state

import (
	"encoding/binary"
	"errors"
)

// A list, a reducing state and a row of a join are all stored as frames:
// encoded values, oldest first, each after its length. Frames put end to end
// are frames, so they can be merged without knowing what they hold.

var errBadFrame = errors.New("a stored record is cut short")

func appendFrame(dst, value []byte) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(value))), value...)
}

func cutFrame(frames []byte) (value, rest []byte, err error) {
	size, n := binary.Uvarint(frames)
	if n <= 0 || size > uint64(len(frames)-n) {
		return nil, nil, errBadFrame
	}
	end := n + int(size)
	return frames[n:end], frames[end:], nil
}
