package entry

import (
	"bytes"
	"regexp"
	"slices"
)

// A shape is the part that a line plays in a stack trace.
type shape uint8

const (
	plain     shape = iota
	indented        // or blank
	frame           // an indented line that names a place in the code
	thrown          // an exception's class and message
	traceback       // Python's first line; its exception comes last
	crash           // the first line that a dying runtime prints
	joint           // another line of a trace that is not indented
)

var (
	framePattern = regexp.MustCompile(`^\s+(?:at \S+\(.*\)|at .*:\d+\)?$|File ".*", line \d|\S+\.go:\d)`)
	nodeCrash    = regexp.MustCompile(`^(?:\S+\.[cm]?[jt]s|node:\S+):\d+$`)
)

func startsWith(line []byte, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return bytes.HasPrefix(line, []byte(prefix)) })
}

func shapeOf(line []byte) shape {
	if len(line) == 0 {
		return indented
	}
	last := line[len(line)-1]
	switch {
	case line[0] == '{':
		return plain
	case line[0] == ' ' || line[0] == '\t':
		if startsWith(line, "\tat ") || framePattern.Match(line[:min(len(line), 512)]) {
			return frame
		}
		return indented
	case startsWith(line, "Traceback (most recent"):
		return traceback
	case startsWith(line, "panic: ", "fatal error: ", "Exception in thread ", "Unhandled exception"),
		startsWith(line, "thread '") && bytes.Contains(line, []byte(" panicked at ")),
		isDigit(last) && bytes.IndexByte(line, ' ') < 0 && nodeCrash.Match(line):
		return crash
	case startsWith(line, "Caused by: ") || isThrown(line):
		return thrown
	case startsWith(line, "goroutine ", "created by ", "[signal ", "exit status ", "During handling of ", "The above exception ", "Node.js v", "}"),
		last == ')' && isCall(line):
		return joint
	}
	return plain
}

// isCall recognises a function in a Go trace, such as "main.(*T).run(0x1, 0x2)".
func isCall(line []byte) bool {
	open := bytes.LastIndexByte(line, '(')
	return open > 0 && !bytes.ContainsAny(line[:open], " :=")
}

// isThrown recognises "java.io.IOException: …" and "TypeError [ERR_X]: …".
func isThrown(line []byte) bool {
	n := 0
	for n < len(line) && (isLetter(line[n]) || isDigit(line[n]) || line[n] == '.' || line[n] == '$' || line[n] == '_') {
		n++
	}
	name, rest := line[:n], line[n:]
	return (len(rest) == 0 || startsWith(rest, ":", " [")) &&
		(bytes.HasSuffix(name, []byte("Exception")) || bytes.HasSuffix(name, []byte("Error")) || bytes.HasSuffix(name, []byte("Throwable")))
}

// maxMessageLines bounds an exception's message in a log that has no stamps,
// where nothing else would end one that is printed without frames.
const maxMessageLines = 8

// A grouping decides which lines continue an entry.
type grouping struct {
	first     head
	exception bool
	message   int  // how many more lines may be an exception's message
	python    bool // a traceback still lacks its last line
}

func (g *grouping) continuesWith(h head) bool {
	labelled := !g.first.json && (g.first.stamped || g.first.level != Other)
	switch {
	case h.stamped, h.shape == crash:
		return false
	case h.shape == indented, h.shape == frame, g.python, g.message > 0:
		return true
	case h.shape != plain:
		return labelled || g.exception && !g.first.json
	}
	return labelled && h.level == Other
}

func (g *grouping) add(h head) {
	g.message = max(g.message-1, 0)
	switch h.shape {
	case frame:
		g.exception, g.message = true, 0
	case traceback:
		g.exception, g.python = true, true
	case crash:
		g.exception = true
	case thrown:
		if !g.python {
			g.message = maxMessageLines
		}
		g.exception, g.python = true, false
	case plain, joint:
		g.python = false
	}
}
