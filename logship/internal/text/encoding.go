// Package text reads log files as lines, whatever their encoding, from any
// offset and in bounded memory. It knows nothing of NATS.
package text

import (
	"bytes"
	"cmp"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
)

// An Encoding says how a file spells its characters. The zero value is UTF-8.
// Bytes that are not valid in the encoding read as U+FFFD.
type Encoding struct {
	name    string
	charset encoding.Encoding
}

// The encodings that a file's first bytes can tell.
var (
	UTF8    = Encoding{}
	UTF16LE = Encoding{"utf-16le", unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)}
	UTF16BE = Encoding{"utf-16be", unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)}
)

// String returns the name of the character set.
func (e Encoding) String() string { return cmp.Or(e.name, "utf-8") }

// Detect tells the encoding from the first bytes of a file: by its byte order
// mark, or else by the zeros that fill every other byte of Latin UTF-16.
func Detect(head []byte) Encoding {
	switch {
	case bytes.HasPrefix(head, []byte{0xff, 0xfe}):
		return UTF16LE
	case bytes.HasPrefix(head, []byte{0xfe, 0xff}):
		return UTF16BE
	}
	var little, big int
	for i := 0; i+1 < len(head); i += 2 {
		switch {
		case head[i] != 0 && head[i+1] == 0:
			little++
		case head[i] == 0 && head[i+1] != 0:
			big++
		}
	}
	switch half := max(len(head)/4, 1); {
	case little > half:
		return UTF16LE
	case big > half:
		return UTF16BE
	}
	return UTF8
}

func (e Encoding) newline() []byte {
	switch e {
	case UTF16LE:
		return []byte{'\n', 0}
	case UTF16BE:
		return []byte{0, '\n'}
	}
	return []byte{'\n'}
}

// unit is the size of a code unit. Every line starts at a multiple of it.
func (e Encoding) unit() int64 {
	if e == UTF8 {
		return 1
	}
	return 2
}

func (e Encoding) align(offset int64) int64 { return offset - offset%e.unit() }

// Padding returns how far offset is from the next code unit.
func (e Encoding) Padding(offset int64) int64 { return offset % e.unit() }

// lineLength returns the length of the first line of p with its newline, or 0
// if p has none. p starts on a code unit.
func (e Encoding) lineLength(p []byte) int {
	if e == UTF8 {
		return bytes.IndexByte(p, '\n') + 1
	}
	newline := e.newline()
	for from := 0; ; {
		i := bytes.Index(p[from:], newline)
		if i < 0 {
			return 0
		}
		if (from+i)%2 == 0 {
			return from + i + 2
		}
		from += i + 1 // The halves of two other characters.
	}
}

// whole returns p without a last character that is only partly there.
func (e Encoding) whole(p []byte) []byte {
	if e != UTF8 {
		if high := p[len(p)-1-bytes.IndexByte(e.newline(), '\n')]; high&0xfc == 0xd8 { // The first half of a surrogate pair.
			return p[:len(p)-2]
		}
		return p
	}
	for i := len(p) - 1; i >= max(len(p)-utf8.UTFMax+1, 0); i-- {
		if utf8.RuneStart(p[i]) && !utf8.FullRune(p[i:]) {
			return p[:i]
		}
	}
	return p
}

func (e Encoding) toUTF8(p []byte) []byte {
	if e == UTF8 {
		return p
	}
	out, _ := e.charset.NewDecoder().Bytes(p) // It replaces what it cannot decode.
	return out
}
