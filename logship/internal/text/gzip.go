package text

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"

	"github.com/klauspost/compress/gzip"
)

// gzipWindow is how far back a read can go without unpacking from the start.
const gzipWindow = 1 << 20

// IsGzip reports whether a file that starts with head is packed with gzip.
func IsGzip(head []byte) bool { return bytes.HasPrefix(head, []byte{0x1f, 0x8b, 8}) }

// A Gzip reads the unpacked bytes of a gzip file at any offset, with no
// temporary file. It is not safe for concurrent use.
type Gzip struct {
	ctx     context.Context
	packed  *io.SectionReader
	stream  *gzip.Reader
	base    int64 // the offset of window[0]
	window  []byte
	ended   bool
	damaged bool
}

// NewGzip returns a reader of packed that works until ctx ends.
func NewGzip(ctx context.Context, packed io.ReaderAt, size int64) *Gzip {
	return &Gzip{ctx: ctx, packed: io.NewSectionReader(packed, 0, size)}
}

// Damaged reports whether the bytes ended early, or failed their checksum.
func (g *Gzip) Damaged() bool { return g.damaged }

// SizeUpTo returns the unpacked size, or limit if it is at least that.
func (g *Gzip) SizeUpTo(limit int64) (int64, error) {
	for !g.ended && g.end() < limit {
		if err := g.unpack(); err != nil {
			return 0, err
		}
	}
	return min(g.end(), limit), nil
}

// ReadAt implements [io.ReaderAt].
func (g *Gzip) ReadAt(p []byte, offset int64) (n int, err error) {
	if offset < g.base {
		g.stream, g.base, g.window, g.ended = nil, 0, g.window[:0], false
	}
	for n < len(p) && err == nil {
		switch at := offset + int64(n); {
		case at < g.end():
			n += copy(p[n:], g.window[at-g.base:])
		case g.ended:
			err = io.EOF
		default:
			err = g.unpack()
		}
	}
	return n, err
}

func (g *Gzip) end() int64 { return g.base + int64(len(g.window)) }

func (g *Gzip) unpack() (err error) {
	if err := g.ctx.Err(); err != nil {
		return err
	}
	if g.stream == nil {
		g.stream, err = gzip.NewReader(io.NewSectionReader(g.packed, 0, g.packed.Size()))
	}
	if err == nil {
		if len(g.window) >= 2*gzipWindow {
			g.base += gzipWindow
			g.window = g.window[:copy(g.window, g.window[gzipWindow:])]
		}
		have := len(g.window)
		g.window = append(g.window, make([]byte, 32<<10)...)
		var n int
		n, err = g.stream.Read(g.window[have:])
		g.window = g.window[:have+n]
	}
	if _, ok := errors.AsType[*fs.PathError](err); ok {
		return err
	}
	// What comes before the damage is still worth reading.
	g.ended = err != nil
	g.damaged = g.damaged || g.ended && !errors.Is(err, io.EOF)
	return nil
}
