package objectstore

import (
	"crypto/sha256"
	"hash"
	"sync"
)

// smallBlock is quicker to hash than to hand to a goroutine.
const smallBlock = 32 << 10

// A hasher works out a SHA-256 beside its caller, one block behind.
type hasher struct {
	hash hash.Hash
	busy sync.WaitGroup
}

func newHasher() *hasher { return &hasher{hash: sha256.New()} }

// add takes the next block, which must not change until the next call.
func (h *hasher) add(block []byte) {
	h.wait()
	if len(block) <= smallBlock {
		h.hash.Write(block)
		return
	}
	h.busy.Go(func() { h.hash.Write(block) })
}

func (h *hasher) wait() { h.busy.Wait() }

func (h *hasher) sum() []byte {
	h.wait()
	return h.hash.Sum(nil)
}
