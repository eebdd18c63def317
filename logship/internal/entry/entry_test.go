package entry

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/logship/internal/text"
)

var berlin = time.FixedZone("", 3600)

func readerOf(content string) *Reader {
	log := text.Log{Bytes: strings.NewReader(content), End: int64(len(content))}
	return NewReader(context.Background(), File{Log: log, Head: []byte(content), Zone: berlin, Modified: time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC)})
}

func TestTimeAndLevelOfEachFormat(t *testing.T) {
	const local, utc, none = "2026-01-02T02:04:05.678Z", "2026-01-02T03:04:05.678Z", ""
	for _, c := range []struct {
		line, time string
		level      Level
	}{
		{"2026-01-02 03:04:05,678 INFO  org.apache.flink.Main [] - an ERROR was expected", local, Info},
		{"2026-01-02 03:04:05.678 [pool-1] WARN  c.e.Main - slow", local, Warn},
		{"2026-01-02 03:04:05,678 - shop - CRITICAL - down", local, Error},
		{"\ufeff\x1b[2m2026-01-02T03:04:05.678Z\x1b[0m \x1b[31mERR\x1b[0m down", utc, Error},
		{"2026-01-02T04:34:05.678+01:30\tdebug\tmain.go:1\thello", utc, Debug},
		{"2026-01-01 22:04:05.678 -0500 error in the usual sense", utc, Other},
		{"2026-01-02 03:04:05.678 UTC [7] ERROR:  no such table", utc, Error},
		{"2026/01/02 03:04:05.678 [error] 7#7: open() failed", local, Error},
		{"[7] 2026/01/02 03:04:05.678000 [WRN] slow consumer", local, Warn},
		{"[2026-01-02T03:04:05.678+00:00] app.ERROR: down", utc, Error},
		{"INFO  [main] 2026-01-02 03:04:05,678 Main.java:1 - up", local, Info},
		{"02-Jan-2026 03:04:05.678 SEVERE [main] down", local, Error},
		{`10.0.0.1 - - [02/Jan/2026:03:04:05 +0000] "GET /ERROR HTTP/1.1" 200`, "2026-01-02T03:04:05Z", Other},
		{`time=2026-01-02T03:04:05.678Z level=WARN+2 msg="level=error"`, utc, Warn},
		{`msg="a level=debug b" lvl=error ts="2026-01-02 03:04:05.678"`, local, Error},
		{"E0102 03:04:05.678000       1 main.go:7] INFO is missing", local, Error},
		{"W20260102 03:04:05.678000 1 main.cc:7] slow", local, Warn},
		{"Jan  2 03:04:05 host sshd[7]: accepted", "2026-01-02T02:04:05Z", Other},
		{"Dec 31 03:04:05 host cron[7]: last year", "2025-12-31T02:04:05Z", Other},
		{"<28>Jan  2 03:04:05 host app: slow", "2026-01-02T02:04:05Z", Warn},
		{"<11>1 2026-01-02T03:04:05.678Z host app - - - down", utc, Error},
		{"ERROR:root:down", none, Error},
		{"03:04:05.678 [main] INFO  no date", none, Info},
		{"01/02/2026 03:04:05 WARN which month?", none, Warn},
		{"the order of 2026-01-02 03:04:05 has an ERROR", none, Other},
		{"0000-00-00 00:00:00 INFO no clock", none, Info},
		{`{"level":50,"time":1767323045678,"msg":"pino"}`, utc, Error},
		{`{"level":30,"time":1767323045678}`, utc, Info},
		{`{"message":"Monolog","level":300,"datetime":"2026-01-02T03:04:05.678+00:00"}`, utc, Warn},
		{`{"level":550}`, none, Error},
		{`{"level":" WARN ","time":" 2026-01-02T03:04:05.678Z"}`, utc, Warn},
		{`{"level":"debug","ts":1767323045.678}`, utc, Debug},
		{`{"@timestamp":"2026-01-02T03:04:05.678Z","log.level":"warn"}`, utc, Warn},
		{`{"log":{"level":"error"},"data":{"level":"info","time":"2020-01-01T00:00:00Z"}}`, none, Error},
		{`{"severity_text":"Error","timeUnixNano":"1767323045678000000"}`, utc, Error},
		{`{"Timestamp":"2026-01-02T03:04:05.678Z","LogLevel":"Information"}`, utc, Info},
		{`{"instant":{"epochSecond":1767323045,"nanoOfSecond":678000000},"level":"INFO"}`, utc, Info},
		{`{"msg":"` + strings.Repeat("x", 19<<10) + `","level":"error"}`, none, Error},
		{`2026-01-02T03:04:05.678Z stderr F {"level":40,"time":1000000000000}`, utc, Warn},
		{`{"log":"E0909 01:01:01.000 1 a.go:1] down\n","stream":"stderr","time":"2026-01-02T03:04:05.678Z"}`, utc, Error},
	} {
		e, got := readerOf(c.line+"\n").EntryAt(0), none
		if e.Time != 0 {
			got = time.Unix(0, e.Time).UTC().Format(time.RFC3339Nano)
		}
		assert.Equal(t, c.time, got, "%.80s", c.line)
		assert.Equal(t, c.level, e.Level, "%.80s", c.line)
	}
}

// In these logs, "|" begins an entry and "!" one that has an exception.
var groupings = map[string]string{
	"Java": `!2026-01-02 03:04:05,000 INFO job switched to FAILED
java.lang.IllegalStateException: cannot parse
ERROR: the second line of the message
	at a.B.c(B.java:1)
Caused by: java.io.IOException: expired at 2020-01-01 00:00:00
	... 22 more
|2026-01-02 03:04:06,000 INFO needs
Missing resources:
	 Job 1
|WARNING: an illegal reflective access`,
	"Java without stamps": `|2> 101
!Exception in thread "main" java.lang.Error: one
	at a.B.c(B.java:1)
|2> 102
!a.BException: the first line
and the second
	at a.B.c(B.java:1)
|2> 103`,
	"Python": `|starting
!Traceback (most recent call last):
  File "a.py", line 1, in <module>
KeyError: 'x'

During handling of the above exception, another exception occurred:

Traceback (most recent call last):
  File "a.py", line 3, in <module>
shop.OutOfStock: 7
|restarting`,
	"Node": `|{"level":30,"time":1767323045678}
!/app/index.js:10
  throw err;
  ^

TypeError [ERR_INVALID_ARG_TYPE]: the path must be a string
    at open (node:fs:1:2) {
  code: 'ERR_INVALID_ARG_TYPE'
}

Node.js v22.1.0
!{"level":30,"err":{"stack":"Error: x\n    at y"}}
|{"level":30,"stack":"blue"}`,
	"Go": `|time=2026-01-02T03:04:05Z level=INFO msg=up
!panic: runtime error

goroutine 1 [running]:
main.(*T).run(0x1, {0x2, 0x3})
	/src/main.go:7 +0x1
exit status 2
|time=2026-01-02T03:04:06Z level=INFO msg=up`,
}

func TestTracesStayWithTheLineThatBeganThem(t *testing.T) {
	wrappers := map[string]func(string) string{
		"plain": func(line string) string { return line + "\n" },
		"CRLF":  func(line string) string { return line + "\r\n" },
		"CRI": func(line string) string {
			return "2026-01-02T03:04:05Z stdout P " + line[:len(line)/2] + "\n2026-01-02T03:04:05Z stdout F " + line[len(line)/2:] + "\n"
		},
		"Docker": func(line string) string {
			return fmt.Sprintf(`{"log":%q,"stream":"stdout","time":"2026-01-02T03:04:05Z"}`+"\n", line+"\n")
		},
	}
	for name, marked := range groupings {
		for wrapper, wrap := range wrappers {
			var content string
			var offsets []int64
			for line := range strings.SplitSeq(marked, "\n") {
				offsets = append(offsets, int64(len(content)))
				content += wrap(strings.TrimLeft(line, "|!"))
			}
			// A reader that starts at any line agrees with one that reads them all.
			all := readerOf(content)
			var got []string
			for _, offset := range offsets {
				var line Line
				require.True(t, all.Next(&line))
				e, mark := all.EntryOf(&line), ""
				require.Equal(t, e, readerOf(content).EntryAt(offset), "%s, %s", name, wrapper)
				if e.Start == offset {
					mark = map[bool]string{false: "|", true: "!"}[e.Exception]
				}
				got = append(got, mark+string(text.Clean(line.Text)))
			}
			assert.Equal(t, marked, strings.Join(got, "\n"), "%s, %s", name, wrapper)
		}
	}
}

func TestLinesOfALongTraceKnowTheirEntry(t *testing.T) {
	const frame = "\tat a.B.c(B.java:1)\n"
	for _, frames := range []int{1000, 2 * maxEntry / len(frame)} {
		content := "2026-01-02 03:04:05 WARN slow\n" + strings.Repeat(frame, frames)
		r := readerOf(content)
		first := r.EntryAt(0)
		last := r.EntryAt(int64(len(content) - len(frame)))
		assert.True(t, last.Exception)
		assert.Equal(t, first.Time, last.Time)
		if frames == 1000 {
			assert.Equal(t, first, readerOf(content).EntryAt(int64(len(content)-len(frame))))
		}
	}
}

func TestPiecesAreJoinedAcrossTheOtherStream(t *testing.T) {
	var content string
	for _, record := range []string{"stdout F one", "stdout P t", "stdout P w", "stderr F between", "stdout F o", "stdout F", "stdout P unfinished"} {
		content += "2026-01-02T03:04:05Z " + record + "\n"
	}
	r := readerOf(content)
	var texts []string
	var starts []int64
	var line Line
	for end := int64(0); r.Next(&line); end = line.End {
		require.Equal(t, end, line.Offset)
		texts, starts = append(texts, fmt.Sprint(string(line.Text), " ", line.Ended)), append(starts, line.Offset)
	}
	require.Equal(t, []string{"one true", "two true", "between true", " true", "unfinished false"}, texts)

	start, err := r.LineStart(starts[2] - 1)
	require.NoError(t, err)
	assert.Equal(t, starts[1], start)
	start, err = r.Back(starts[2], 2, text.Unknown)
	require.NoError(t, err)
	assert.Equal(t, starts[0], start)
}

func TestBisectNarrowsOnlyAnOrderedFile(t *testing.T) {
	base := time.Date(2026, 1, 2, 0, 0, 0, 0, time.UTC)
	var log strings.Builder
	for i := range 3000 {
		fmt.Fprintln(&log, base.Add(time.Duration(i)*time.Second).Format(time.RFC3339), strings.Repeat("x", 978))
	}
	for _, second := range []int64{-5, 0, 1234, 2999, 5000} {
		low, high, err := readerOf(log.String()).Bisect(base.UnixNano()+second*1e9, base.UnixNano()+second*1e9+1)
		require.NoError(t, err)
		place := min(max(second, 0), 3000) * 1000
		assert.True(t, low <= place && place <= high && high-low < 3*slackBytes, "second %d: %d to %d", second, low, high)
	}
	low, high, err := readerOf(log.String()+log.String()).Bisect(base.UnixNano()+1234e9, base.UnixNano()+1235e9)
	require.NoError(t, err)
	assert.True(t, low == 0 && high == int64(2*log.Len()))
}

func FuzzEntriesCoverTheFile(f *testing.F) {
	for _, log := range groupings {
		f.Add(log)
	}
	f.Add("2026-01-02T03:04:05Z stdout P a\n2026-01-02T03:04:05Z stderr F\n2026-01-02T03:04:05Z stdout F <1>[")
	f.Fuzz(func(t *testing.T, content string) {
		r := readerOf(content)
		for offset := int64(0); offset < int64(len(content)); {
			e := r.EntryAt(offset)
			require.Equal(t, offset, e.Start)
			require.Greater(t, e.End, offset)
			offset = e.End
		}
	})
}

func BenchmarkEntries(b *testing.B) {
	content := strings.Repeat("2026-01-01 00:00:00,001 INFO  com.example.checkout.OrderService [worker-7] - order 81234567 was accepted in 12 ms\n", 100_000)
	b.SetBytes(int64(len(content)))
	for b.Loop() {
		r := NewReader(b.Context(), File{Log: text.Log{Bytes: strings.NewReader(content), End: int64(len(content))}, Zone: berlin})
		for e := r.EntryAt(0); e.End > e.Start; {
			e = r.EntryAt(e.End)
		}
	}
}
