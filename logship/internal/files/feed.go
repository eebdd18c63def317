package files

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/blobbus/blobbus/logship/internal/text"
	"github.com/blobbus/blobbus/logship/internal/wire"
)

const (
	followPoll = 50 * time.Millisecond

	// A filter may pass nothing for long. The viewer's cursor must move on all
	// the same, or it would point into files long deleted.
	cursorInterval = 5 * time.Second

	// stepBytes bounds what one step of a follow reads.
	stepBytes = 4 << 20
)

// A feed is the agent's side of a follow.
type feed struct {
	query   *wire.Query
	matcher *text.Matcher
	name    string
	src     *source
	at      wire.Position
	notice  wire.Notice // for the next batch
}

// follow sends lines as they are written, until the viewer leaves.
func follow(ctx context.Context, logs Logs, q *wire.Query, out Sink) (err error) {
	f := &feed{query: q}
	if f.matcher, err = q.Matcher(); err != nil {
		return err
	}
	if f.name, err = logName(logs, q); err != nil {
		return err
	}
	if q.Resume != nil && q.Resume.File != wire.Checksum(f.name) && q.File != "" {
		return wire.ErrBadCursor
	}
	if f.src, err = logs.open(ctx, f.name); err != nil {
		return err
	}
	defer func() { f.src.close() }()

	step := func() (*wire.Batch, error) { return f.stepInMemory(ctx, logs) }
	if q.Resume != nil {
		f.at = *q.Resume
	} else if err := f.startAtTail(ctx); err != nil {
		return err
	}
	if dirs, ok := logs.(*Folders); ok && f.src.file != nil {
		r := &rotation{feed: f, dirs: dirs}
		step = func() (*wire.Batch, error) { return r.step(ctx) }
	}

	var sent wire.Position
	var sentAt time.Time
	for {
		batch, err := step()
		wait := time.Duration(0)
		switch {
		case errors.Is(err, errMoving):
			wait = followPoll / 10
		case err != nil:
			return err
		case len(batch.Lines) > 0 || f.notice != "" || sentAt.IsZero() || batch.File.LastWords ||
			f.at.Offset != sent.Offset && time.Since(sentAt) > cursorInterval:
			batch.Notice, f.notice = f.notice, ""
			sent, sentAt = f.at, time.Now()
			last := batch.File.LastWords && batch.AtEnd
			if err := out.Emit(wire.Result{Batch: batch, Position: new(sent), Last: last}); err != nil || last {
				return err
			}
		case batch.AtEnd:
			wait = followPoll
		}
		if err := out.Pause(wait); err != nil {
			return err
		}
	}
}

func (f *feed) startAtTail(ctx context.Context) error {
	offset, err := f.src.clamp(text.Unknown)
	if err == nil && !f.finished() {
		offset, err = f.src.lineStart(ctx, offset)
	}
	if err == nil && f.query.Tail != nil {
		offset, err = f.src.log().Back(ctx, offset, *f.query.Tail, text.Unknown)
	}
	f.at, _ = f.src.position(f.name, offset)
	return err
}

// finished reports whether the source is of a kind that never grows.
func (f *feed) finished() bool { return f.src.LastWords || f.src.gzip != nil }

// lines reads on from the position, without moving it. A last line with no
// ending waits for one, unless the file is finished.
func (f *feed) lines(finished bool) (*wire.Batch, error) {
	log := f.src.log()
	batch, lines := f.src.batch(f.at.Offset), log.Scan(f.at.Offset)
	batch.File.Name = f.name
	for weight := 0; weight < batchBytes && batch.End-batch.Start < stepBytes; {
		raw, ok := lines.Next()
		if !ok || !raw.Ended && !raw.Split && !finished {
			batch.AtEnd = true
			break
		}
		batch.End = raw.End()
		if f.matcher == nil || f.matcher.Match(log.Encoding, raw.Raw) {
			line := decodeLine(raw, log.Encoding, f.query.LineLimit(), f.matcher)
			batch.Lines, weight = append(batch.Lines, line), weight+weigh(line)
		}
	}
	return batch, lines.Err()
}

// stepInMemory reads a Buffer or last words. These do not rotate, but their
// oldest bytes go, and the position may be from another run of the worker.
func (f *feed) stepInMemory(ctx context.Context, logs Logs) (_ *wire.Batch, err error) {
	if f.src, err = logs.open(ctx, f.name); err != nil {
		return nil, err
	}
	src := f.src
	if src.LastWords && cmp.Or(src.ModTime.UnixMilli()-f.at.Time, src.Start+src.Size-f.at.Offset) < 0 {
		// They were saved before the lines that the viewer has had.
		batch := src.batch(f.at.Offset)
		batch.AtEnd = true
		return batch, nil
	}
	if (src.buffer != 0 || f.at.Offset >= src.Start) && !src.has(f.at) {
		f.at.Offset, f.notice = 0, wire.Rotated
	}
	if f.at.Offset < src.Start {
		f.at.Offset, f.notice = src.Start, wire.Gap
	}
	batch, err := f.lines(f.finished())
	f.at, _ = src.position(f.name, batch.End)
	return batch, err
}
