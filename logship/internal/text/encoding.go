// Package text reads log files as lines, whatever their encoding, from any
// offset and in bounded memory. It knows nothing of NATS.
package text

import (
	"bytes"
	"cmp"
	"errors"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
)

// An Encoding says how a file spells its characters. The zero value is UTF-8.
// Bytes that are not valid in the encoding read as U+FFFD.
type Encoding struct {
	name    string
	charset encoding.Encoding
	wide    bool // it is UTF-16
}

// The encodings that a file's first bytes can tell.
var (
	UTF8    = Encoding{}
	UTF16LE = Encoding{"utf-16le", unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM), true}
	UTF16BE = Encoding{"utf-16be", unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM), true}
)

// String returns the name of the character set.
func (e Encoding) String() string { return cmp.Or(e.name, "utf-8") }

// Named returns the encoding with a name such as "windows-1252" or "shift_jis".
func Named(name string) (Encoding, error) {
	charset, err := htmlindex.Get(cmp.Or(name, "utf-8"))
	if err != nil {
		return UTF8, err
	}
	name, _ = htmlindex.Name(charset) // It has just come from the index.
	for _, e := range []Encoding{UTF8, UTF16LE, UTF16BE} {
		if e.String() == name {
			return e, nil
		}
	}
	if charset == encoding.Replacement {
		return UTF8, errors.ErrUnsupported
	}
	return Encoding{name: name, charset: charset}, nil
}

// Detect returns the encoding of a file that starts with head. A byte order
// mark overrides the one that the operator named.
func Detect(head []byte, named Encoding) Encoding {
	switch {
	case bytes.HasPrefix(head, []byte("\ufeff")):
		return UTF8
	case bytes.HasPrefix(head, []byte{0xff, 0xfe}):
		return UTF16LE
	case bytes.HasPrefix(head, []byte{0xfe, 0xff}):
		return UTF16BE
	case named != UTF8:
		return named
	}
	return guessUTF16(head)
}

// guessUTF16 recognises Latin text in UTF-16 by the zeros in every other byte.
func guessUTF16(head []byte) Encoding {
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
	if !e.wide {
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
	if !e.wide {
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
	if e.wide {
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

// ToUTF8 converts a line. The result may be p itself.
func (e Encoding) ToUTF8(p []byte) []byte {
	if e.charset == nil {
		return p
	}
	out, _ := e.charset.NewDecoder().Bytes(p) // It replaces what it cannot decode.
	return out
}
