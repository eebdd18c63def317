package text

import (
	"errors"
	"io"
	"math"
)

const (
	// MaxLine is the longest line that is read whole. A longer one is read as
	// several, all but the last without an ending.
	MaxLine = 16 << 20

	// Unknown is the End of a Log that ends wherever its reader does.
	Unknown = math.MaxInt64 / 2

	firstRead  = 1 << 10
	steadyRead = 64 << 10

	// lookBehind is how much a Scanner keeps of what it has passed, so that going
	// back a few lines reads nothing again.
	lookBehind = 8 << 10
)

// A Log is the bytes from Start, where a line begins, to End.
type Log struct {
	Bytes      io.ReaderAt
	Start, End int64
	Encoding   Encoding
}

// A Line is a line as the file has it.
type Line struct {
	Offset int64
	Raw    []byte // with its ending; valid until the next call on the Scanner
	Ended  bool   // it has a line ending
	Split  bool   // it is the front of a line longer than MaxLine
}

// End returns the offset of the next line.
func (l Line) End() int64 { return l.Offset + int64(len(l.Raw)) }

// A Scanner reads lines forwards.
type Scanner struct {
	log  Log
	base int64 // the offset of buf[0]
	buf  []byte
	next int  // where in buf the next line starts
	size int  // of the last read
	last bool // nothing follows buf
	err  error
}

// Scan returns a Scanner whose first line starts at offset.
func (l Log) Scan(offset int64) *Scanner { return &Scanner{log: l, base: offset} }

// Offset returns where the next line starts.
func (s *Scanner) Offset() int64 { return s.base + int64(s.next) }

// Err returns the error, if any, that made Next stop.
func (s *Scanner) Err() error { return s.err }

// AtEnd reports whether no line is left.
func (s *Scanner) AtEnd() bool {
	if s.next == len(s.buf) && !s.last {
		s.fill()
	}
	return s.next == len(s.buf) && s.err == nil
}

// MoveTo makes the next line start at offset.
func (s *Scanner) MoveTo(offset int64) {
	if offset >= s.base && offset <= s.base+int64(len(s.buf)) {
		s.next = int(offset - s.base)
		return
	}
	s.base, s.buf, s.next, s.size, s.last = offset, s.buf[:0], 0, 0, false
}

// ReadAt reads the log without moving, from memory if the bytes have just been passed.
func (s *Scanner) ReadAt(p []byte, offset int64) (int, error) {
	if at := offset - s.base; at >= 0 && at+int64(len(p)) <= int64(len(s.buf)) {
		return copy(p, s.buf[at:]), nil
	}
	return s.log.Bytes.ReadAt(p, offset)
}

// Shrink gives up the memory that a long line took.
func (s *Scanner) Shrink() {
	if cap(s.buf) > 2*steadyRead {
		s.base, s.buf, s.next, s.last = s.Offset(), nil, 0, false
	}
}

// Next returns the next line, or false at the end or after an error.
func (s *Scanner) Next() (Line, bool) {
	for s.err == nil {
		rest := s.buf[s.next:min(len(s.buf), s.next+MaxLine)]
		line := Line{Offset: s.Offset()}
		switch n := s.log.Encoding.lineLength(rest); {
		case n > 0:
			line.Raw, line.Ended = rest[:n], true
		case len(rest) == MaxLine:
			line.Raw, line.Split = s.log.Encoding.whole(rest), true
		case s.last:
			line.Raw = rest
		default:
			s.fill()
			continue
		}
		s.next += len(line.Raw)
		return line, len(line.Raw) > 0
	}
	return Line{}, false
}

// fill reads on. Reads start small, because most readers want one page.
func (s *Scanner) fill() {
	dropped := max(s.next-lookBehind, 0)
	kept := s.buf[dropped:]
	s.base, s.next = s.base+int64(dropped), s.next-dropped
	unended := len(kept) - s.next
	s.size = max(firstRead, min(4*s.size, steadyRead), min(3*unended, MaxLine-unended))
	left := max(s.log.End-s.base-int64(len(kept)), 0)
	size := len(kept) + int(min(int64(s.size), left))
	if size > cap(s.buf) {
		s.buf = make([]byte, size, size+min(size, lookBehind))
	}
	s.buf = s.buf[:size]
	copy(s.buf, kept)
	n, err := s.log.Bytes.ReadAt(s.buf[len(kept):], s.base+int64(len(kept)))
	s.buf = s.buf[:len(kept)+n]
	s.last = err != nil || int64(n) == left
	if !errors.Is(err, io.EOF) {
		s.err = err
	}
}
