package files

import (
	"unicode/utf8"

	"github.com/blobbus/blobbus/logship/internal/text"
	"github.com/blobbus/blobbus/logship/internal/wire"
)

// batchBytes is about what a streamed batch weighs, so that it fits a message.
const batchBytes = 192 << 10

// weigh estimates a line's size on the wire.
func weigh(l wire.Line) int { return len(l.Text) + 48 + 8*len(l.Spans) }

// decodeLine makes a Line of at most limit bytes. matched is nil unless the line
// is a match.
func decodeLine(raw text.Line, enc text.Encoding, limit int, matched *text.Matcher) wire.Line {
	line := wire.Line{Offset: raw.Offset, End: raw.End(), Partial: !raw.Ended, Match: matched != nil}
	decoded := enc.Decode(raw.Raw)
	var spans [][2]int
	if matched != nil {
		spans = matched.Spans(decoded)
	}
	from, to := 0, len(decoded)
	if line.Cut = to > limit; line.Cut {
		if len(spans) > 0 && spans[0][1] > limit {
			from = runeStart(decoded, max(spans[0][0]-limit/4, 0))
		}
		to = runeStart(decoded, min(from+limit, to))
	}
	line.Text = string(decoded[from:to])
	for _, span := range spans {
		if span[0] < to {
			line.Spans = append(line.Spans, [2]int{span[0] - from, min(span[1], to) - from})
		}
	}
	return line
}

func runeStart(p []byte, i int) int {
	for i < len(p) && !utf8.RuneStart(p[i]) {
		i--
	}
	return i
}
