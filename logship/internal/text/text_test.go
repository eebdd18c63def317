package text

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"fmt"
	"io"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func encode(enc Encoding, s string) (p []byte) {
	if enc == UTF8 {
		return []byte(s)
	}
	var order binary.AppendByteOrder = binary.LittleEndian
	if enc == UTF16BE {
		order = binary.BigEndian
	}
	for _, unit := range utf16.Encode([]rune(s)) {
		p = order.AppendUint16(p, unit)
	}
	return p
}

func logOf(enc Encoding, data []byte) Log {
	return Log{Bytes: bytes.NewReader(data), End: int64(len(data)), Encoding: enc}
}

func TestDetect(t *testing.T) {
	for _, enc := range []Encoding{UTF8, UTF16LE, UTF16BE} {
		assert.Equal(t, enc, Detect(encode(enc, "\ufeff日志\n"), UTF8), "with a mark")
		assert.Equal(t, enc, Detect(encode(enc, "12:00 INFO Zoë\r\n"), UTF8), "without one")
	}
	assert.Equal(t, UTF8, Detect(nil, UTF8))
	assert.Equal(t, UTF8, Detect(append(make([]byte, 100), "after a hole\n"...), UTF8))
}

func TestDecode(t *testing.T) {
	for raw, want := range map[string]string{
		"plain\ttab\n":                         "plain\ttab",
		"crlf\r\n":                             "crlf",
		"\ufeffmark\n":                         "mark",
		"\x00\x00\x00hole\n":                   "hole",
		"caf\xe9 \xf0\x9f":                     "caf\ufffd \ufffd\ufffd",
		"\x1b[1;31mERROR\x1b[0m Zoë 😀\n":       "ERROR Zoë 😀",
		"\x1b]0;title\aa\x1b]8;;url\x1b\\b":    "ab",
		"\x1b]0;no end, so it is not hidden":   "␛]0;no end, so it is not hidden",
		"\x1b(Ba\x1bcb\x1b[":                   "ab␛[",
		"10%\r20%\b\x00\x7f\u009b[2J":          "10%␍20%␈␀\ufffd\ufffd[2J",
		"<script>alert('x')</script> \ufffd\n": "<script>alert('x')</script> \ufffd",
	} {
		assert.Equal(t, want, string(Clean([]byte(raw))), "%q", raw)
	}
	assert.Equal(t, "a😀", string(Clean(UTF16BE.ToUTF8(encode(UTF16BE, "\ufeffa\x1b[m😀\r\n")))))
	assert.Equal(t, "\ufffda\ufffd", string(UTF16LE.ToUTF8([]byte{0x00, 0xd8, 'a', 0, 'b'})), "a lone surrogate and half a unit")
}

func TestScanAndBackAgreeWithSplitting(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	// Side by side, the bytes of U+0A0A and U+0100 spell a UTF-16 newline at an odd offset.
	pieces := []string{"a", "é", "😀", "\u0a0a\u0100\u0a0a", "\n", "\n", "\r\n", strings.Repeat("x", 9000)}
	for round := range 90 {
		enc := []Encoding{UTF8, UTF16LE, UTF16BE}[round%3]
		var content strings.Builder
		for range random.IntN(60) {
			content.WriteString(pieces[random.IntN(len(pieces))])
		}
		log := logOf(enc, encode(enc, content.String()))

		starts, s := []int64{0}, log.Scan(0)
		for want := range strings.Lines(content.String()) {
			line, ok := s.Next()
			require.True(t, ok)
			require.Equal(t, encode(enc, want), line.Raw)
			require.Equal(t, strings.HasSuffix(want, "\n"), line.Ended)
			start, err := log.LineStart(t.Context(), line.Offset+random.Int64N(int64(len(line.Raw))))
			require.NoError(t, err)
			require.Equal(t, line.Offset, start)
			starts = append(starts, line.End())
		}
		require.True(t, s.AtEnd())

		for range 10 {
			end, n := random.IntN(len(starts)), random.IntN(12)
			got, err := log.Back(t.Context(), starts[end], n, Unknown)
			require.NoError(t, err)
			require.Equal(t, starts[max(end-n, 0)], got, "round %d: %d lines before line %d", round, n, end)
		}
	}
}

func TestBackStopsAtItsReach(t *testing.T) {
	log := logOf(UTF8, []byte("one\ntwo\nthree\n"))
	for reach, want := range map[int64]int64{3: 11, 8: 8, 11: 4, 14: 0} {
		got, err := log.Back(t.Context(), log.End, 10, reach)
		require.NoError(t, err)
		assert.Equal(t, want, got, "reach %d", reach)
	}
}

func TestOverlongLineIsSplitBetweenCharacters(t *testing.T) {
	data := append(bytes.Repeat([]byte("x"), MaxLine-1), "€ rest\nnext\n"...)
	log := logOf(UTF8, data)
	s := log.Scan(0)
	first, _ := s.Next()
	require.True(t, first.Split)
	require.Len(t, first.Raw, MaxLine-1)
	s.Shrink()
	second, _ := s.Next()
	require.Equal(t, "€ rest\n", string(second.Raw))

	start, err := log.LineStart(t.Context(), second.Offset)
	require.NoError(t, err)
	require.Equal(t, second.Offset, start, "or the page from there would repeat the first piece for ever")
}

func TestGzipReadsAtAnyOffset(t *testing.T) {
	var plain, packed bytes.Buffer
	for i := 0; plain.Len() < 3*packedWindow; i++ {
		fmt.Fprintln(&plain, i, strings.Repeat("-", 500))
	}
	w, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed)
	_, _ = w.Write(plain.Bytes())
	require.NoError(t, w.Close())

	g := PackingOf(packed.Bytes()).Open(t.Context(), bytes.NewReader(packed.Bytes()), int64(packed.Len()))
	size, err := g.SizeUpTo(Unknown)
	require.NoError(t, err)
	require.EqualValues(t, plain.Len(), size)
	for _, offset := range []int64{size - 5000, 7, 2 * packedWindow} {
		p := make([]byte, 5000)
		_, err := g.ReadAt(p, offset)
		require.NoError(t, err)
		require.Equal(t, plain.Bytes()[offset:offset+5000], p)
	}
	require.False(t, g.Damaged())

	cut := PackingOf(packed.Bytes()).Open(t.Context(), bytes.NewReader(packed.Bytes()), int64(packed.Len()/8))
	front, err := io.ReadAll(io.NewSectionReader(cut, 0, size))
	require.NoError(t, err)
	require.NotEmpty(t, front)
	require.True(t, bytes.HasPrefix(plain.Bytes(), front))
	require.True(t, cut.Damaged())
}

func TestMatcherAgreesWithRegexp(t *testing.T) {
	patterns := []string{
		"ask", "(?i)ASK", "^ask$", "ask|é", "(?i)ask|Bk", "a(sk)?", "(as)+k", "(as){0,2}k", "(as){2}", "aék", "(?i)É", `\bs\w`,
		"a|", "a(?i:S)k", "\ufffd", "a␀s", "", "[as]k", `k\z`,
		"[as]{2}", "[as]{3}", "[as]{2,}k", "[ak]+s[ak]+", `[as]\s[ak]`, "[as]?[as]k", "(?i)[ak]{2}", "[^a]{2}", "[as](?:k|B)[as]", "([as]k)+[as]",
	}
	pieces := []string{"a", "s", "k", "A", "S", "B", "as", "ask", "é", "\u212a", "\u017f", "\x1b[1m", "\xff", "\x00", " "}
	random := rand.New(rand.NewPCG(2, 2))
	for _, pattern := range patterns {
		m, err := Compile(pattern)
		require.NoError(t, err)
		re := regexp.MustCompile(pattern)
		for round := range 400 {
			line := ""
			for range random.IntN(9) {
				line += pieces[random.IntN(len(pieces))]
			}
			enc := []Encoding{UTF8, UTF16LE}[round%2]
			raw := enc.ToUTF8(encode(enc, line+"\r\n"))
			decoded := Clean(raw)
			require.True(t, utf8.Valid(decoded))
			require.Equal(t, re.Match(decoded), m.Match(raw), "%q in %q", pattern, line)
		}
	}
}

func TestMatcherFindsPlainTextInPatterns(t *testing.T) {
	m, err := Compile(`order \d+ (?:was refused|timed out)`)
	require.NoError(t, err)
	require.Equal(t, [][]byte{[]byte("was refused"), []byte("timed out")}, m.needles)
}

func TestNamedEncodingYieldsToAByteOrderMark(t *testing.T) {
	legacy, err := Named("Windows-1252")
	require.NoError(t, err)
	assert.Equal(t, "café 5 €", string(Detect([]byte("caf"), legacy).ToUTF8([]byte("caf\xe9 5 \x80"))))
	assert.Equal(t, UTF8, Detect([]byte("\ufeffcafé"), legacy))
	assert.Equal(t, UTF16LE, Detect(encode(UTF16LE, "\ufeffa"), legacy))
	for _, name := range []string{"klingon", "iso-2022-kr"} {
		_, err = Named(name)
		assert.Error(t, err, name)
	}
}
