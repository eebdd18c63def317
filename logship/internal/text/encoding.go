// Package text reads log files as lines, whatever their encoding, from any
// offset and in bounded memory. It knows nothing of NATS.
package text

import (
	"bytes"
	"encoding/binary"
	"unicode/utf16"
	"unicode/utf8"
)

// An Encoding says how a file spells its characters.
type Encoding uint8

// Bytes that are not valid in the encoding read as U+FFFD.
const (
	UTF8 Encoding = iota
	UTF16LE
	UTF16BE
)

// String returns the name of the character set.
func (e Encoding) String() string { return [...]string{"utf-8", "utf-16le", "utf-16be"}[e] }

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

func (e Encoding) codeUnit(p []byte) rune {
	if e == UTF16BE {
		return rune(binary.BigEndian.Uint16(p))
	}
	return rune(binary.LittleEndian.Uint16(p))
}

// whole returns p without a last character that is only partly there.
func (e Encoding) whole(p []byte) []byte {
	if e != UTF8 {
		if unit := e.codeUnit(p[len(p)-2:]); unit >= 0xd800 && unit < 0xdc00 {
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
	out := make([]byte, 0, len(p)/2+utf8.UTFMax)
	for ; len(p) >= 2; p = p[2:] {
		r := e.codeUnit(p)
		if utf16.IsSurrogate(r) && len(p) >= 4 {
			if pair := utf16.DecodeRune(r, e.codeUnit(p[2:])); pair != utf8.RuneError {
				r, p = pair, p[2:]
			}
		}
		out = utf8.AppendRune(out, r)
	}
	if len(p) > 0 {
		out = utf8.AppendRune(out, utf8.RuneError)
	}
	return out
}
