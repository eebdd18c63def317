package text

import (
	"bytes"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	maxNeedles = 16
	maxSpans   = 64
)

// A Matcher finds a regular expression in cleaned lines. It is not safe for
// concurrent use.
//
// Package regexp reads tens of megabytes a second. Most patterns contain plain
// text that every match must have, so lines without it are passed over at the
// speed of bytes.Index, and are not even cleaned. A pattern with no such
// text usually has a run of character classes, which serves the same end.
type Matcher struct {
	re      *regexp.Regexp
	needles [][]byte // every match holds one of them; none if nothing is known
	fold    bool     // needles are in lower case, and so must the line be
	lowered []byte
	run     *run // every match holds it; nil if nothing is known
}

// Compile parses a pattern in RE2 syntax.
func Compile(pattern string) (*Matcher, error) {
	re, err := regexp.Compile(pattern)
	if err != nil {
		return nil, err
	}
	tree, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return nil, err
	}
	m := &Matcher{re: re}
	needles := required(tree)
	// A needle of a byte or two is in most lines, and a run tells more.
	if shortest(needles) < 3 {
		m.run = requiredRun(tree.Simplify())
	}
	m.fold = slices.ContainsFunc(needles, func(n needle) bool { return n.fold })
	for _, n := range needles {
		if m.fold {
			n.text = strings.ToLower(n.text)
		}
		m.needles = append(m.needles, []byte(n.text))
	}
	return m, nil
}

// Match reports whether the pattern is in a line of UTF-8, once it is cleaned.
func (m *Matcher) Match(raw []byte) bool {
	if bytes.IndexByte(raw, escape) >= 0 {
		raw = Clean(raw)
		return m.possible(raw) && m.re.Match(raw)
	}
	return m.possible(raw) && m.re.Match(Clean(raw))
}

// Spans returns where the first few matches lie in a cleaned line.
func (m *Matcher) Spans(line []byte) (spans [][2]int) {
	for _, span := range m.re.FindAllIndex(line, maxSpans) {
		if span[0] < span[1] {
			spans = append(spans, [2]int(span))
		}
	}
	return spans
}

func (m *Matcher) possible(line []byte) bool {
	if m.run != nil && !m.run.in(line) {
		return false
	}
	if len(m.needles) == 0 {
		return true
	}
	if m.fold {
		if len(line) > steadyRead {
			return true
		}
		m.lowered = append(m.lowered[:0], line...)
		line = m.lowered
		var bits byte
		for i, c := range line {
			bits |= c
			if c-'A' < 26 {
				line[i] = c + 'a' - 'A'
			}
		}
		// The Kelvin sign and the long s fold to ASCII letters.
		if bits >= utf8.RuneSelf && bytes.ContainsAny(line, "\u212a\u017f") {
			return true
		}
	}
	for _, needle := range m.needles {
		if bytes.Contains(line, needle) {
			return true
		}
	}
	return false
}

// A needle is printable ASCII, which cleaning leaves alone.
type needle struct {
	text string
	fold bool
}

// required returns needles of which every match of re holds at least one.
func required(re *syntax.Regexp) (best []needle) {
	switch re.Op {
	case syntax.OpLiteral:
		for run := range strings.FieldsFuncSeq(string(re.Rune), func(r rune) bool { return r < ' ' || r > '~' }) {
			best = rarer(best, []needle{{run, re.Flags&syntax.FoldCase != 0}})
		}
	case syntax.OpCapture, syntax.OpPlus:
		return required(re.Sub[0])
	case syntax.OpRepeat:
		if re.Min > 0 {
			return required(re.Sub[0])
		}
	case syntax.OpConcat:
		for _, sub := range re.Sub {
			best = rarer(best, required(sub))
		}
	case syntax.OpAlternate:
		for _, sub := range re.Sub {
			needles := required(sub)
			if best = append(best, needles...); len(needles) == 0 || len(best) > maxNeedles {
				return nil
			}
		}
	}
	return best
}

// rarer returns the set whose shortest needle is longer.
func rarer(a, b []needle) []needle {
	if shortest(b) > shortest(a) {
		return b
	}
	return a
}

func shortest(set []needle) int {
	if len(set) == 0 {
		return 0
	}
	return len(slices.MinFunc(set, func(x, y needle) int { return len(x.text) - len(y.text) }).text)
}
