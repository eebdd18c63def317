package text

import (
	"bytes"
	"unicode"
	"unicode/utf8"
)

const (
	escape = 0x1b
	bell   = 0x07

	// controlPictures is where Unicode keeps a visible sign for each of the
	// first 32 control characters.
	controlPictures = 0x2400
)

// Clean returns a line of UTF-8 as valid text that is safe on a terminal: without its
// line ending, byte order mark and escape sequences, and with a visible sign in
// place of any other control character but tab. The result may share raw's
// memory.
func Clean(raw []byte) []byte {
	line := bytes.TrimRight(raw, "\r\n")
	// A writer that does not append leaves a hole of zeros when its file is
	// truncated under it.
	line = bytes.TrimPrefix(bytes.TrimLeft(line, "\x00"), []byte("\ufeff"))

	var out []byte // stays nil while nothing has had to change
	copied := 0
	for i := 0; i < len(line); {
		if c := line[i]; c >= ' ' && c < 0x7f || c == '\t' {
			i++
			continue
		}
		r, size := utf8.DecodeRune(line[i:])
		if size > 1 && !unicode.IsControl(r) {
			i += size
			continue
		}
		if out == nil {
			out = make([]byte, 0, len(line)+utf8.UTFMax)
		}
		out = append(out, line[copied:i]...)
		switch n := sequenceLength(line[i:]); {
		case n > 0:
			size = n
		case r < ' ':
			out = utf8.AppendRune(out, controlPictures+r)
		default:
			out = utf8.AppendRune(out, utf8.RuneError)
		}
		i += size
		copied = i
	}
	if out == nil {
		return line
	}
	return append(out, line[copied:]...)
}

// sequenceLength returns the length of the ECMA-48 escape sequence that p
// starts with, or 0 if there is no whole one.
func sequenceLength(p []byte) int {
	if len(p) < 2 || p[0] != escape {
		return 0
	}
	if p[1] == ']' { // A title or a hyperlink.
		i := bytes.IndexAny(p[2:], "\a\x1b") + 2
		switch {
		case i >= 2 && p[i] == bell:
			return i + 1
		case i >= 2 && bytes.HasPrefix(p[i:], []byte{escape, '\\'}):
			return i + 2
		}
		return 0
	}
	i, firstFinal := 1, byte('0')
	if p[1] == '[' { // A colour or a cursor movement.
		i, firstFinal = 2, '@'
	}
	for i < len(p) && p[i] >= ' ' && p[i] < firstFinal {
		i++
	}
	if i < len(p) && p[i] >= firstFinal && p[i] <= '~' {
		return i + 1
	}
	return 0
}
