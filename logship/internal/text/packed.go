package text

import (
	"bufio"
	"compress/bzip2"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"regexp"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"
)

const (
	// packedWindow is how far back a read can go without unpacking from the start.
	packedWindow = 1 << 20

	// maxDictionary bounds the memory that a file may ask a decoder for. It is
	// what "xz -9" and "zstd --long" need.
	maxDictionary = 128 << 20
)

// A Packing is a compressed format.
type Packing struct {
	Name, Extension string
	magic           *regexp.Regexp // of the first bytes, in hexadecimal
	open            func(io.Reader) (io.Reader, error)
}

var packings = []*Packing{
	{"gzip", ".gz", regexp.MustCompile(`^1f8b08`), func(r io.Reader) (io.Reader, error) { return gzip.NewReader(r) }},
	// With a concurrency of 1 the decoder starts no goroutine, and needs no Close.
	{"zstd", ".zst", regexp.MustCompile(`^(28b52ffd|5.2a4d18)`), func(r io.Reader) (io.Reader, error) {
		return zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxDictionary))
	}},
	{"bzip2", ".bz2", regexp.MustCompile(`^425a683.(314159|177245)`), func(r io.Reader) (io.Reader, error) { return bzip2.NewReader(r), nil }},
	{"xz", ".xz", regexp.MustCompile(`^fd377a585a00`), func(r io.Reader) (io.Reader, error) {
		return xz.ReaderConfig{DictCap: maxDictionary}.NewReader(r)
	}},
}

// PackingOf returns the format of a file that starts with head, or nil if it is
// not packed.
func PackingOf(head []byte) *Packing {
	start := fmt.Sprintf("%x", head[:min(len(head), 8)])
	for _, p := range packings {
		if p.magic.MatchString(start) {
			return p
		}
	}
	return nil
}

// PlainName returns a file's name without the extension of a packed format.
func PlainName(name string) string {
	for _, p := range packings {
		if plain, ok := strings.CutSuffix(name, p.Extension); ok {
			return plain
		}
	}
	return name
}

// A Packed reads the unpacked bytes of a file at any offset, with no temporary
// file. It is not safe for concurrent use.
type Packed struct {
	*Packing
	ctx     context.Context
	packed  *io.SectionReader
	stream  io.Reader
	base    int64 // the offset of window[0]
	window  []byte
	ended   bool
	damaged bool
}

// Open returns a reader of packed that works until ctx ends.
func (p *Packing) Open(ctx context.Context, packed io.ReaderAt, size int64) *Packed {
	return &Packed{Packing: p, ctx: ctx, packed: io.NewSectionReader(packed, 0, size)}
}

// Damaged reports whether the bytes ended early, or failed their checksum.
func (f *Packed) Damaged() bool { return f.damaged }

// SizeUpTo returns the unpacked size, or limit if it is at least that.
func (f *Packed) SizeUpTo(limit int64) (int64, error) {
	for !f.ended && f.end() < limit {
		if err := f.unpack(); err != nil {
			return 0, err
		}
	}
	return min(f.end(), limit), nil
}

// ReadAt implements [io.ReaderAt].
func (f *Packed) ReadAt(p []byte, offset int64) (n int, err error) {
	if offset < f.base {
		f.stream, f.base, f.window, f.ended = nil, 0, f.window[:0], false
	}
	for n < len(p) && err == nil {
		switch at := offset + int64(n); {
		case at < f.end():
			n += copy(p[n:], f.window[at-f.base:])
		case f.ended:
			err = io.EOF
		default:
			err = f.unpack()
		}
	}
	return n, err
}

func (f *Packed) end() int64 { return f.base + int64(len(f.window)) }

func (f *Packed) unpack() (err error) {
	if err := f.ctx.Err(); err != nil {
		return err
	}
	if f.stream == nil {
		f.stream, err = f.open(bufio.NewReaderSize(io.NewSectionReader(f.packed, 0, f.packed.Size()), 32<<10))
	}
	if err == nil {
		if len(f.window) >= 2*packedWindow {
			f.base += packedWindow
			f.window = f.window[:copy(f.window, f.window[packedWindow:])]
		}
		have := len(f.window)
		f.window = append(f.window, make([]byte, 32<<10)...)
		var n int
		n, err = f.stream.Read(f.window[have:])
		f.window = f.window[:have+n]
	}
	if _, ok := errors.AsType[*fs.PathError](err); ok {
		return err
	}
	// What comes before the damage is still worth reading.
	f.ended = err != nil
	f.damaged = f.damaged || f.ended && !errors.Is(err, io.EOF)
	return nil
}
