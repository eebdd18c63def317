package files

import (
	"bytes"
	"cmp"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/blobbus/blobbus/logship/internal/wire"
)

const (
	defaultBufferSize = 8 << 20
	maxBlockSize      = 64 << 10
)

// A Buffer keeps the latest output of a service. It is safe for concurrent use.
type Buffer struct {
	mu      sync.Mutex
	Size    int    // the most bytes to keep; zero for the default
	id      uint32 // tells this buffer's offsets from those of an earlier run
	kept    blocks
	midLine bool // the first kept byte is inside a line
	head    []byte
	written time.Time
}

func (b *Buffer) init() {
	if b.id == 0 {
		b.Size = cmp.Or(b.Size, defaultBufferSize)
		b.id, b.written = rand.Uint32()|1, time.Now()
		b.kept.blockSize = min(max(b.Size/16, 1), maxBlockSize)
	}
}

// Write appends p, and returns len(p) and nil.
func (b *Buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.init()
	b.written = time.Now()
	b.head = append(b.head, p[:min(len(p), shortHead-len(b.head))]...)
	k := &b.kept
	for rest := p; len(rest) > 0; {
		used := int(k.end % int64(k.blockSize))
		if used == 0 {
			if (len(k.list)+1)*k.blockSize > b.Size {
				b.midLine = k.list[0][k.blockSize-1] != '\n'
				k.list = slices.Delete(k.list, 0, 1)
				k.start += int64(k.blockSize)
			}
			k.list = append(k.list, make([]byte, k.blockSize))
		}
		n := copy(k.list[len(k.list)-1][used:], rest)
		k.end, rest = k.end+int64(n), rest[n:]
	}
	return len(p), nil
}

// snapshot returns the buffer as it is now. Written bytes never change, so
// viewers share them with the writer and read them without its lock.
func (b *Buffer) snapshot(l locale) *source {
	b.mu.Lock()
	b.init()
	kept, midLine := b.kept, b.midLine
	kept.list = slices.Clone(kept.list)
	src := &source{File: wire.File{Name: wire.StdoutName, ModTime: b.written, Start: kept.start}, locale: l, raw: kept, head: b.head, buffer: b.id}
	b.mu.Unlock()

	src.Size = kept.end - kept.start
	if midLine {
		first := make([]byte, min(src.Size/2, maxBlockSize))
		_, _ = kept.ReadAt(first, kept.start) // It is all there.
		skip := int64(bytes.IndexByte(first, '\n') + 1)
		skip += src.charset().Padding(kept.start + skip)
		src.Start, src.Size = src.Start+skip, src.Size-skip
	}
	return src
}

// blocks holds the bytes from start to end in pieces of one size.
type blocks struct {
	list       [][]byte
	blockSize  int
	start, end int64
}

func (b blocks) ReadAt(p []byte, offset int64) (n int, err error) {
	for n < len(p) {
		at := offset + int64(n)
		if at < b.start || at >= b.end {
			return n, io.EOF
		}
		block := b.list[(at-b.start)/int64(b.blockSize)][(at-b.start)%int64(b.blockSize):]
		n += copy(p[n:], block[:min(int64(len(block)), b.end-at)])
	}
	return n, nil
}
