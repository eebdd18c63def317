// Package files answers queries from a worker's log files, through their
// rotations, or from its last words. It does no networking.
package files

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"

	"github.com/blobbus/blobbus/logship/internal/text"
	"github.com/blobbus/blobbus/logship/internal/wire"
)

const (
	headSize = 512
	markSize = 1024
)

// Logs is a set of logs: an agent's own, or a gone worker's last words.
type Logs interface {
	// list returns the files in the order of their names.
	list() ([]wire.File, error)
	open(ctx context.Context, name string) (*source, error)
}

// A source is an open log, with the size that it had when it was opened.
type source struct {
	wire.File
	raw    io.ReaderAt // the bytes from Start to Start+Size
	head   []byte      // the first bytes the file had, unpacked
	gzip   *text.Gzip  // nil unless the file is packed
	buffer uint32      // the id of the Buffer that it came from, if any

	// These are nil unless it is on disk.
	file *os.File
	info fs.FileInfo
}

// refresh looks at a file on disk again.
func (s *source) refresh(ctx context.Context) (err error) {
	if s.gzip != nil {
		return nil
	}
	if s.info, err = s.file.Stat(); err != nil {
		return err
	}
	s.Size, s.ModTime = s.info.Size(), s.info.ModTime()
	if s.head, err = readUpTo(s.file, 0, min(s.Size, headSize)); err == nil && text.IsGzip(s.head) {
		s.gzip = text.NewGzip(ctx, s.file, s.Size)
		s.head, err = readUpTo(s.gzip, 0, headSize)
	}
	return err
}

func (s *source) close() {
	if s != nil && s.file != nil {
		_ = s.file.Close() // It was only read.
	}
}

func readUpTo(r io.ReaderAt, offset, length int64) ([]byte, error) {
	p := make([]byte, length)
	n, err := r.ReadAt(p, offset)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return p[:n], err
}

func (s *source) encoding() text.Encoding { return text.Detect(s.head) }

// log returns the text, for reading forwards.
func (s *source) log() text.Log {
	if s.gzip != nil {
		return text.Log{Bytes: s.gzip, End: text.Unknown, Encoding: s.encoding()}
	}
	return text.Log{Bytes: s.raw, Start: s.Start, End: s.Start + s.Size, Encoding: s.encoding()}
}

// clamp returns the offset of the text that is nearest to the given one. In a
// packed file that means unpacking up to it.
func (s *source) clamp(offset int64) (int64, error) {
	if s.gzip != nil {
		return s.gzip.SizeUpTo(offset)
	}
	return min(max(offset, s.Start), s.Start+s.Size), nil
}

// lineStart returns where the line at offset starts. At the end of the text,
// that is the start of a last line that has no ending yet.
func (s *source) lineStart(ctx context.Context, offset int64) (int64, error) {
	offset, err := s.clamp(offset)
	if err != nil {
		return 0, err
	}
	return s.log().LineStart(ctx, offset)
}

// batch returns an empty batch that starts at offset.
func (s *source) batch(offset int64) *wire.Batch {
	b := &wire.Batch{File: s.File, Start: offset, End: offset, AtStart: offset == s.Start}
	if first, _, whole := bytes.Cut(s.head, []byte{'\n'}); whole || len(first) == headSize {
		b.Generation = fmt.Sprintf("%08x", crc32.Update(s.buffer, crc32.IEEETable, first))
	}
	return b
}

// damage returns Gap once a read has met the damaged end of a packed file.
func (s *source) damage() wire.Notice {
	if s.gzip != nil && s.gzip.Damaged() {
		return wire.Gap
	}
	return ""
}

// markAt returns the checksum of the bytes before offset, and false if r does
// not have them all.
func markAt(r io.ReaderAt, offset int64) (uint32, bool) {
	length := min(offset, markSize)
	p, err := readUpTo(r, offset-length, length)
	return crc32.ChecksumIEEE(p), err == nil && int64(len(p)) == length
}

// position returns the position of offset in the log that goes by name.
func (s *source) position(name string, offset int64) (p wire.Position, ok bool) {
	p = wire.Position{File: wire.Checksum(name), Offset: offset, Mark: s.buffer, Time: s.ModTime.UnixMilli()}
	if s.buffer != 0 {
		return p, true
	}
	p.Mark, ok = markAt(s.log().Bytes, offset)
	return p, ok
}

// has reports whether p is a position in this very text.
func (s *source) has(p wire.Position) bool {
	here, ok := s.position("", p.Offset)
	return ok && here.Mark == p.Mark
}
