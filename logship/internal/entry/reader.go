// Package entry reads a log as entries: each has a time, a level, and the lines
// that continue it, such as a stack trace.
package entry

import (
	"cmp"
	"context"
	"time"

	"github.com/blobbus/blobbus/logship/internal/text"
)

// A File is a log, and what is needed to understand its lines.
type File struct {
	Log      text.Log
	Head     []byte         // its first bytes
	Zone     *time.Location // of stamps that name none
	Modified time.Time
}

// A Line is a line as the program wrote it.
type Line struct {
	Offset, End int64
	// Text is UTF-8 that has not been cleaned. It is valid until the next call on
	// the Reader.
	Text    []byte
	Records int  // how many of the file's own lines it spans
	Ended   bool // it has a line ending
	Split   bool // it is the front of a line longer than text.MaxLine

	time int64 // a container runtime's
}

// An Entry is the lines from Start to End.
type Entry struct {
	Start, End int64
	// Time is in Unix nanoseconds. An entry without a stamp has the time of the one
	// before it, or else the Reader's Undated.
	Time      int64
	Level     Level
	Exception bool
}

// maxEntry bounds an entry, and how far back its first line is looked for. The
// rest of a longer one is an entry of its own, with the same time and level.
const maxEntry = 256 << 10

// A Reader reads lines forwards from any offset, and tells the entry that each
// belongs to. It is not safe for concurrent use.
type Reader struct {
	// Undated is the time of entries that come before any stamp.
	Undated int64

	ctx            context.Context
	log            text.Log
	lines          *text.Scanner
	clock, runtime clock
	container      bool
	joined         []int64 // records whose text went to an earlier line

	current Entry
	// The line after the current entry had to be parsed to find that entry's end.
	next    head
	nextEnd int64 // 0 if there is none
}

// NewReader returns a Reader at the start of the file.
func NewReader(ctx context.Context, f File) *Reader {
	c := clock{zone: f.Zone, modified: f.Modified}
	return &Reader{ctx: ctx, log: f.Log, lines: f.Log.Scan(f.Log.Start), clock: c, runtime: c, container: isContainerLog(f.Log.Encoding.ToUTF8(f.Head))}
}

// Offset returns where the next line starts.
func (r *Reader) Offset() int64 { return r.lines.Offset() }

// MoveTo makes the next line start at offset.
func (r *Reader) MoveTo(offset int64) { r.lines.MoveTo(offset) }

// AtEnd reports whether no line is left.
func (r *Reader) AtEnd() bool { return r.lines.AtEnd() }

// Err returns the error, if any, that made reading stop.
func (r *Reader) Err() error { return r.lines.Err() }

// ReadAt is [text.Scanner.ReadAt].
func (r *Reader) ReadAt(p []byte, offset int64) (int, error) { return r.lines.ReadAt(p, offset) }

// Shrink gives up the memory that a long line took.
func (r *Reader) Shrink() { r.lines.Shrink() }

// Next reads the next line into line, and returns false at the end or after an error.
func (r *Reader) Next(line *Line) bool {
	raw, ok := r.lines.Next()
	line.Offset, line.End, line.Text = raw.Offset, raw.End(), r.log.Encoding.ToUTF8(raw.Raw)
	line.Records, line.Ended, line.Split, line.time = 1, raw.Ended, raw.Split, 0
	if r.container && ok {
		r.join(line)
	}
	return ok
}

// LineStart returns where the line that offset lies in starts. It moves the Reader.
func (r *Reader) LineStart(offset int64) (int64, error) {
	start, err := r.log.LineStart(r.ctx, offset)
	if err != nil || !r.container {
		return start, err
	}
	return r.firstPiece(start)
}

// Back is [text.Log.Back] for lines that may span records. It moves the Reader.
func (r *Reader) Back(end int64, n int, reach int64) (start int64, err error) {
	if !r.container {
		return r.log.Back(r.ctx, end, n, reach)
	}
	var line Line
	for start = end; n > 0 && start > r.log.Start && end-start < reach; {
		high := start
		if start, err = r.log.Back(r.ctx, high, n, reach-(end-high)); err == nil {
			start, err = r.firstPiece(start)
		}
		if err != nil {
			return 0, err
		}
		for r.MoveTo(start); r.Offset() < high && r.Next(&line); {
			n--
		}
	}
	return start, r.Err()
}

func (r *Reader) parse(line *Line) head {
	h := r.clock.parse(line.Text)
	// A runtime's stamp has a zone, and is in the file's order.
	h.time = cmp.Or(line.time, h.time)
	return h
}

// EntryOf returns the entry of the line that Next has just read, and leaves both
// the Reader and the line as they were.
func (r *Reader) EntryOf(line *Line) Entry {
	if line.Offset < r.current.Start || line.Offset >= r.current.End {
		r.EntryAt(line.Offset)
		r.MoveTo(line.Offset)
		r.Next(line)
	}
	return r.current
}

// EntryAt returns the entry of the line that starts at offset. At the end of the
// file that is an empty one. It moves the Reader.
func (r *Reader) EntryAt(offset int64) Entry {
	if offset < r.current.Start || offset > r.current.End {
		r.resynchronize(offset)
	}
	for offset >= r.current.End && r.advance() {
	}
	return r.current
}

// resynchronize makes the current entry an empty one at a known start of an
// entry, shortly before offset: the nearest line with a time that a look back finds.
func (r *Reader) resynchronize(offset int64) {
	if offset < r.current.End || r.current.End < r.log.Start {
		r.current, r.nextEnd = Entry{Start: r.log.Start, End: r.log.Start}, 0
	}
	var line Line
	for span := int64(0); offset-span > r.current.End; span = max(8*span, 4<<10) {
		r.MoveTo(offset - span)
		if span > 0 {
			r.lines.Next() // The rest of a line.
		}
		earliest := min(r.Offset(), offset)
		for r.Offset() <= offset && r.Next(&line) {
			if h := r.parse(&line); h.stamped && h.time != 0 {
				r.current, r.nextEnd = Entry{Start: line.Offset, End: line.Offset}, 0
				return
			}
		}
		if span >= maxEntry {
			r.current, r.nextEnd = Entry{Start: earliest, End: earliest, Time: r.current.Time}, 0
			return
		}
	}
}

// advance makes the following entry the current one.
func (r *Reader) advance() bool {
	var line Line
	previous := &r.current
	e := Entry{Start: previous.End, End: r.nextEnd}
	g := grouping{first: r.next}
	r.MoveTo(max(e.Start, e.End))
	if r.nextEnd == 0 {
		if !r.Next(&line) {
			r.current = Entry{Start: e.Start, End: e.Start, Time: previous.Time}
			return false
		}
		e.End, g.first = line.End, r.parse(&line)
	}
	g.add(g.first)
	for r.nextEnd = 0; r.Next(&line); e.End = line.End {
		r.next = r.parse(&line)
		if !g.continuesWith(r.next) {
			r.nextEnd = line.End
			break
		}
		if line.Offset-e.Start > maxEntry {
			r.next, r.nextEnd = head{level: g.first.level, stamped: g.first.stamped, exception: g.exception, time: line.time}, line.End
			break
		}
		g.add(r.next)
	}
	e.Time, e.Level, e.Exception = cmp.Or(g.first.time, previous.Time, r.Undated), g.first.level, g.exception || g.first.exception
	if e.Level == Other && g.first.shape != plain && e.Exception {
		e.Level = Error
	}
	r.current = e
	return true
}
