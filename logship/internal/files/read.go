package files

import (
	"cmp"
	"context"
	"time"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/logship/internal/text"
	"github.com/blobbus/blobbus/logship/internal/wire"
)

// A Sink takes the results of a query. Both methods wait, and return an error
// once the viewer has left.
type Sink interface {
	Emit(wire.Result) error
	Pause(time.Duration) error
}

// Read answers a query for names or lines. It runs on the agent, and in the
// viewer's process for last words.
func Read(ctx context.Context, logs Logs, q *wire.Query, out Sink) error {
	switch q.Op {
	case wire.OpList:
		files, err := logs.list()
		if err != nil {
			return err
		}
		return out.Emit(wire.Result{Files: files, Last: true})
	case wire.OpFollow:
		return follow(ctx, logs, q, out)
	case wire.OpPage, wire.OpScan:
		src, err := openLog(ctx, logs, q)
		if err != nil {
			return err
		}
		defer src.close()
		if q.Op == wire.OpPage {
			return page(ctx, src, q, out)
		}
		return scan(ctx, src, q, out)
	}
	return wire.Errorf(bus.ErrVersion, "the worker's agent does not know the request %.32q: upgrade it", q.Op)
}

func openLog(ctx context.Context, logs Logs, q *wire.Query) (*source, error) {
	name, err := logName(logs, q)
	if err != nil {
		return nil, err
	}
	return logs.open(ctx, name)
}

// logName resolves an empty name. A follow that resumes stays with its file,
// even if another has become the main log.
func logName(logs Logs, q *wire.Query) (string, error) {
	if q.File != "" {
		return q.File, nil
	}
	files, err := logs.list()
	if err != nil {
		return "", err
	}
	name := ""
	for _, file := range files {
		if q.Resume != nil && wire.Checksum(file.Name) == q.Resume.File {
			return file.Name, nil
		}
		if file.Main {
			name = file.Name
		}
	}
	if name == "" {
		return "", wire.Errorf(wire.ErrUnknownFile, "the worker has no main log: list its files and name one")
	}
	return name, nil
}

// page sends one batch, read from at most about text.MaxLine bytes.
func page(ctx context.Context, src *source, q *wire.Query, out Sink) (err error) {
	limit := cmp.Or(q.Limit, wire.DefaultPageLines)
	log := src.log()
	start, end := int64(0), int64(text.Unknown)
	switch {
	case q.From != nil:
		start, err = src.lineStart(ctx, *q.From)
	case q.Before != nil:
		end, err = src.lineStart(ctx, *q.Before)
	default:
		end, err = src.clamp(end)
	}
	if err == nil && q.From == nil {
		start, err = log.Back(ctx, end, limit, text.MaxLine)
	}
	if err != nil {
		return err
	}

	batch, lines := src.batch(start), log.Scan(start)
	resume := start
	for len(batch.Lines) < limit && batch.End < min(end, start+text.MaxLine) {
		line, ok := lines.Next()
		if !ok {
			break
		}
		batch.Lines = append(batch.Lines, decodeLine(line, log.Encoding, q.LineLimit(), nil))
		if batch.End = line.End(); line.Ended || line.Split {
			resume = batch.End
		}
	}
	if batch.AtEnd = lines.AtEnd(); batch.AtEnd {
		batch.Notice = src.damage()
	}
	if err := lines.Err(); err != nil {
		return err
	}
	at, _ := src.position(src.Name, resume)
	return out.Emit(wire.Result{Batch: batch, Position: &at, Last: true})
}

// progressInterval is the longest that a scan works without a word, and without
// giving other viewers a turn.
const progressInterval = 200 * time.Millisecond

// scan sends every line from a start to the end, or only the matches and their
// context.
func scan(ctx context.Context, src *source, q *wire.Query, out Sink) error {
	matcher, err := q.Matcher()
	if err != nil {
		return err
	}
	log := src.log()
	start := log.Start
	switch {
	case q.From != nil:
		start, err = src.lineStart(ctx, *q.From)
	case q.Tail != nil:
		if start, err = src.clamp(text.Unknown); err == nil {
			start, err = log.Back(ctx, start, *q.Tail, text.Unknown)
		}
	}
	if err != nil {
		return err
	}

	s := search{Query: q, matcher: matcher, encoding: log.Encoding, lines: log.Scan(start), numbered: start == 0, number: 1}
	for more := true; more; {
		batch := src.batch(s.lines.Offset())
		more = s.fill(batch)
		batch.End = s.lines.Offset()
		if batch.AtEnd = s.lines.AtEnd(); batch.AtEnd {
			batch.Notice, more = src.damage(), false
		}
		if err := s.lines.Err(); err != nil {
			return err
		}
		s.lines.Shrink()
		if err := out.Emit(wire.Result{Batch: batch, Last: !more}); err != nil {
			return err
		}
	}
	return nil
}

// A search picks lines as grep does. It keeps only the offsets of the lines it
// passes over, and goes back for them if they turn out to be context.
type search struct {
	*wire.Query
	matcher  *text.Matcher // nil picks every line
	encoding text.Encoding
	lines    *text.Scanner

	numbered bool
	number   int64   // of the next line
	found    int     // matches so far
	passed   []int64 // the latest lines that were left out
	replayTo int64   // the lines before this match are its context
	owed     int     // context still due after a match
}

// fill adds lines to batch until it is time to send it.
func (s *search) fill(batch *wire.Batch) (more bool) {
	deadline := time.Now().Add(progressInterval)
	weight, nextLook := 0, batch.Start
	// A match and the context after it stay together, within reason: a viewer
	// that has reached its limit reads no further batch.
	for weight < batchBytes || s.owed > 0 && weight < 4*batchBytes {
		if s.full() && s.owed == 0 {
			return false
		}
		raw, ok := s.lines.Next()
		if !ok {
			return false
		}
		var matched *text.Matcher
		wanted := true
		switch {
		case s.matcher == nil:
			s.found++
		case raw.Offset < s.replayTo:
		case s.matcher.Match(s.encoding, raw.Raw):
			if s.full() || weight >= batchBytes {
				s.lines.Rewind(raw.Offset)
				return !s.full()
			}
			if len(s.passed) > 0 {
				s.lines.Rewind(s.passed[0])
				s.number -= int64(len(s.passed))
				s.replayTo, s.passed = raw.Offset, s.passed[:0]
				continue
			}
			matched, s.found, s.owed = s.matcher, s.found+1, s.Below
		case s.owed > 0:
			s.owed--
		default:
			wanted = false
			if s.Above > 0 {
				s.passed = append(s.passed[max(len(s.passed)+1-s.Above, 0):], raw.Offset)
			}
		}
		if wanted {
			line := decodeLine(raw, s.encoding, s.LineLimit(), matched)
			if s.numbered {
				line.Number = s.number
			}
			batch.Lines, weight = append(batch.Lines, line), weight+weigh(line)
		}
		if !raw.Split {
			s.number++
		}
		if raw.Offset >= nextLook && s.owed == 0 { // The clock costs more than a line does.
			if nextLook = raw.Offset + 64<<10; time.Now().After(deadline) {
				break
			}
		}
	}
	return true
}

func (s *search) full() bool { return s.Limit > 0 && s.found >= s.Limit }
