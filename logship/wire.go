package logship

import (
	"crypto/rand"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/logship/internal/text"
)

// A viewer and an agent talk in a session. The viewer asks for result 0, 1, 2
// and so on, and the agent answers each ask within a moment, if only to say
// that it is still at work. So the viewer sets the pace, a silent worker shows
// at once however long the work takes, and an ask may be repeated. The session
// ends when the viewer leaves or stops sending signs of life.

func askSubject(b *bus.Bus, address string) string {
	return b.Subject("logs", "ask", bus.Token(address))
}

func helloSubject(b *bus.Bus, address string) string {
	return b.Subject("logs", "hello", bus.Token(address))
}

func viewerSubject(b *bus.Bus, name string) string {
	return b.Subject("logs", "viewer", bus.Token(name))
}

func announceSubject(b *bus.Bus, name string) string {
	return b.Subject("logs", "announce", bus.Token(name))
}

func everyAnnounceSubject(b *bus.Bus) string { return b.Subject("logs", "announce", "*") }

type ask struct {
	Session  string        `msgpack:"session"`
	Sequence uint64        `msgpack:"seq"`
	Query    *query        `msgpack:"query,omitempty"` // only until the first answer
	Patience time.Duration `msgpack:"patience"`        // how long the viewer waits for an answer
}

type answer struct {
	Address string `msgpack:"address"` // where the next ask goes
	Pending bool   `msgpack:"pending,omitempty"`
	Last    bool   `msgpack:"last,omitempty"`
	// A result is in Body, or in the blob Ref if it does not fit a message.
	Body []byte `msgpack:"body,omitempty"`
	Ref  string `msgpack:"ref,omitempty"`
}

type viewerEvent struct {
	Session string `msgpack:"session"`
	Left    bool   `msgpack:"left,omitempty"`
}

type operation string

const (
	opList     operation = "list"
	opDownload operation = "download"
	opPage     operation = "page"
	opScan     operation = "scan"
	opFollow   operation = "follow"
)

type query struct {
	Op      operation `msgpack:"op"`
	File    string    `msgpack:"file,omitempty"`
	Offset  int64     `msgpack:"offset,omitempty"`
	Length  *int64    `msgpack:"length,omitempty"`
	From    *int64    `msgpack:"from,omitempty"`
	Before  *int64    `msgpack:"before,omitempty"`
	Tail    *int      `msgpack:"tail,omitempty"`
	Limit   int       `msgpack:"limit,omitempty"`
	Pattern *string   `msgpack:"pattern,omitempty"`
	Above   int       `msgpack:"above,omitempty"`
	Below   int       `msgpack:"below,omitempty"`
	MaxLine int       `msgpack:"max_line,omitempty"`
	Resume  *position `msgpack:"resume,omitempty"`
}

type result struct {
	Last     bool      `msgpack:"-"`
	Files    []File    `msgpack:"files,omitempty"`
	Section  *section  `msgpack:"section,omitempty"`
	Segment  string    `msgpack:"segment,omitempty"` // the reference of the next bytes of a download
	Batch    *Batch    `msgpack:"batch,omitempty"`
	Position *position `msgpack:"position,omitempty"`
}

// A section is the part of a file that a download returns.
type section struct {
	File    File   `msgpack:"file"`
	Offset  int64  `msgpack:"offset"`
	Length  int64  `msgpack:"length"`
	Version string `msgpack:"version"` // changes when the file does
	Format  string `msgpack:"format"`  // "gzip", or the name of a character set
}

const (
	defaultPageLines = 200
	maxPageLines     = 5000
	maxContext       = 100
	maxPattern       = 2048
	maxFileName      = 1024
	maxWorkerName    = 128
)

// check is made on both sides: a viewer's mistake needs no round trip, and an
// agent trusts nobody.
func (q *query) check() error {
	switch {
	case len(q.File) > maxFileName:
		return invalidf("a file name of %d bytes is over the limit of %d", len(q.File), maxFileName)
	case negative(q.From), negative(q.Before):
		return invalidf("an offset cannot be negative")
	case q.From != nil && (q.Before != nil || q.Tail != nil):
		return invalidf("a read cannot start both from an offset and from the end: choose one")
	case negative(q.Tail), q.Limit < 0:
		return invalidf("a number of lines cannot be negative")
	case q.Op == opPage && q.Limit > maxPageLines:
		return invalidf("a page of %d lines is over the limit of %d", q.Limit, maxPageLines)
	case min(q.Above, q.Below) < 0, max(q.Above, q.Below) > maxContext:
		return invalidf("context must be 0 to %d lines", maxContext)
	case q.MaxLine < 0, q.MaxLine > text.MaxLine:
		return invalidf("the longest line must be 1 to %d bytes", text.MaxLine)
	case q.Resume != nil && (q.Resume.Offset < 0 || q.Resume.Offset > text.Unknown):
		return errBadCursor
	}
	_, err := q.matcher()
	return err
}

func negative[N int | int64](n *N) bool { return n != nil && *n < 0 }

// matcher returns nil if the query has no pattern.
func (q *query) matcher() (*text.Matcher, error) {
	if q.Pattern == nil {
		return nil, nil
	}
	if len(*q.Pattern) > maxPattern {
		return nil, invalidf("a pattern of %d bytes is over the limit of %d", len(*q.Pattern), maxPattern)
	}
	m, err := text.Compile(*q.Pattern)
	if err != nil {
		return nil, invalidf("the pattern is not valid RE2: %w", err)
	}
	return m, nil
}

func (q *query) lineLimit() int {
	if q.MaxLine == 0 {
		return 3 * text.MaxLine // Decoding turns one byte into three at most.
	}
	return q.MaxLine
}

// An address is a worker's name, or "name~instance" for one run of it.
const instanceMark = "~"

func nameOf(address string) string {
	name, _, _ := strings.Cut(address, instanceMark)
	return name
}

func checkName(name string) error {
	if name == "" || name == AllWorkers || name == "." || name == ".." || len(name) > maxWorkerName || !utf8.ValidString(name) ||
		strings.ContainsAny(name, "/"+instanceMark) || strings.ContainsFunc(name, unicode.IsControl) {
		return invalidf(`%.200q is not a worker's name: use 1 to %d bytes of text with no "/", "~" or control character, and not "*", "." or ".."`, name, maxWorkerName)
	}
	return nil
}

func checkAddress(address string) error {
	name, instance, _ := strings.Cut(address, instanceMark)
	if len(instance) > maxWorkerName {
		name = address
	}
	return checkName(name)
}

func randomID(length int) string { return strings.ToLower(rand.Text()[:length]) }
