package text

import (
	"regexp/syntax"
	"unicode/utf8"
)

// A class is a set of printable ASCII characters, which cleaning leaves alone.
type class [utf8.RuneSelf]bool

// A run is a sequence of classes, such as the twelve digits of `\d{12}`.
type run struct {
	length int
	places [256]uint64 // for each byte, a bit for each class that has it; the last class is bit 0
}

// in reports whether p has the run. It reads each window backwards and skips to
// the last place where a run could start (the BNDM algorithm), so most bytes are
// never looked at.
func (r *run) in(p []byte) bool {
	first := uint64(1) << (r.length - 1)
	for start := 0; start+r.length <= len(p); {
		i, skip := r.length-1, r.length
		for fits := r.places[p[start+i]]; fits != 0; fits = fits << 1 & r.places[p[start+i]] {
			if i == 0 {
				return true
			}
			if fits&first != 0 {
				skip = i
			}
			i--
		}
		start += skip
	}
	return false
}

// requiredRun returns the longest run that every match of re holds, or nil. re
// is simplified, so it has no counted repeats.
func requiredRun(re *syntax.Regexp) *run {
	var best, current []class
	extend := func(ranges ...rune) {
		var c class
		for ; len(ranges) > 0; ranges = ranges[2:] {
			if ranges[0] < '\t' || ranges[1] > '~' {
				current = nil
				return
			}
			for r := ranges[0]; r <= ranges[1]; r++ {
				c[r] = true
			}
		}
		current = append(current, c)
		if len(current) > len(best) && len(current) < 64 {
			best = current
		}
	}
	var walk func(re *syntax.Regexp)
	walk = func(re *syntax.Regexp) {
		switch op := re.Op; {
		case op == syntax.OpCharClass:
			extend(re.Rune...)
		case op == syntax.OpLiteral && re.Flags&syntax.FoldCase == 0:
			for _, r := range re.Rune {
				extend(r, r)
			}
		case op == syntax.OpConcat, op == syntax.OpCapture:
			for _, sub := range re.Sub {
				walk(sub)
			}
		case op == syntax.OpPlus && re.Sub[0].Op == syntax.OpCharClass:
			// The first repeat ends one run, and the last begins another.
			walk(re.Sub[0])
			current = nil
			walk(re.Sub[0])
		default:
			current = nil
		}
	}
	walk(re)
	if len(best) < 2 {
		return nil
	}
	r := &run{length: len(best)}
	for i, c := range best {
		for char, in := range c {
			if in {
				r.places[char] |= 1 << (len(best) - 1 - i)
			}
		}
	}
	return r
}
