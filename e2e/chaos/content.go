package main

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
)

// A content stands for some bytes, which anyone can make again to compare.
type content uint64

func (c content) bytes() []byte {
	var seed [32]byte
	binary.BigEndian.PutUint64(seed[:], uint64(c))
	source := rand.NewChaCha8(seed)
	dice := rand.New(source)
	most := 4 * maxPayload
	switch dice.IntN(20) {
	case 0:
		most = 32 * maxPayload
	case 1, 2, 3, 4:
		most = 1024
	}
	// Beginning with the number makes each content unlike every other.
	data := make([]byte, 8+dice.IntN(most))
	_, _ = source.Read(data[copy(data, seed[:8]):]) // It never fails.
	return data
}

// contentOf returns the content that data claims to be.
func contentOf(data []byte) content {
	var head [8]byte
	copy(head[:], data)
	return content(binary.BigEndian.Uint64(head[:]))
}

// newDice returns the random numbers of one part of a run.
func newDice(seed uint64, part string) *rand.Rand {
	return rand.New(rand.NewChaCha8(sha256.Sum256(fmt.Append(nil, seed, "/", part))))
}
