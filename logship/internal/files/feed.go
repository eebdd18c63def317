package files

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/blobbus/blobbus/logship/internal/entry"
	"github.com/blobbus/blobbus/logship/internal/text"
	"github.com/blobbus/blobbus/logship/internal/wire"
)

const (
	followPoll = 50 * time.Millisecond

	// A filter may pass nothing for long. The viewer's cursor must move on all
	// the same, or it would point into files long deleted.
	cursorInterval = 5 * time.Second

	// unendedWait is how long a line stays without an ending before it is sent as
	// it is, and how long after the end of a range of time its last lines may come.
	unendedWait = time.Second

	// stepBytes bounds what one step of a follow reads.
	stepBytes = 4 << 20
)

// A feed is the agent's side of a follow.
type feed struct {
	*filter
	name    string
	src     *source
	at      wire.Position
	resumed bool        // at may lie in a rotation
	notice  wire.Notice // for the next batch
	past    bool        // it has read beyond the query's range of time

	// refused is the last entry that was read, if the filter refused it. An
	// exception that is written later may yet make it an error.
	refused entry.Entry
	// unended is the last line of the file while that has no ending.
	unended struct {
		end   int64
		since time.Time
		sent  bool
	}
}

// follow sends lines as they are written, until the viewer leaves.
func follow(ctx context.Context, logs Logs, wanted *filter, out Sink) (err error) {
	f, q := &feed{filter: wanted}, wanted.Query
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
		f.at, f.resumed = *q.Resume, true
	} else if err := f.start(ctx, logs, out); err != nil {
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
		last := err == nil && (f.past || batch.AtEnd && (batch.File.LastWords || time.Now().Add(-unendedWait).UnixNano() > f.until))
		switch {
		case errors.Is(err, errMoving):
			wait = followPoll / 10
		case err != nil:
			return err
		case len(batch.Lines) > 0 || f.notice != "" || sentAt.IsZero() || last ||
			f.at.Offset != sent.Offset && time.Since(sentAt) > cursorInterval:
			batch.Notice, f.notice = f.notice, ""
			sent, sentAt = f.at, time.Now()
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

// start finds the feed's first position.
func (f *feed) start(ctx context.Context, logs Logs, out Sink) error {
	s, err := newScan(ctx, f.src, f.filter)
	if errors.Is(err, errNoTimes) {
		return wire.Invalidf("%q has no times that Blobbus can read: follow it without a range of time", f.name)
	}
	offset := s.start
	switch {
	case err != nil:
	case f.Tail == nil && f.Since != "":
		if first := s.lines.Undated; f.src.file != nil && (first == 0 || first >= f.since) && f.startInRotation(ctx, logs) {
			return nil
		}
	case f.Tail != nil && *f.Tail > 0 && f.Filtered():
		_, err = s.moveToLast(ctx, *f.Tail, out)
		offset = s.lines.Offset()
	default:
		if offset, err = f.src.clamp(text.Unknown); err == nil && !f.finished() {
			offset, err = f.src.lineStart(s.lines, offset)
		}
		if err == nil && f.Tail != nil {
			offset, err = s.lines.Back(offset, *f.Tail, text.Unknown)
		}
	}
	f.at, _ = f.src.position(f.name, offset)
	return err
}

// startInRotation goes back to the rotation in which the range of time starts,
// and reports whether there is one.
func (f *feed) startInRotation(ctx context.Context, logs Logs) bool {
	for _, file := range slices.Backward(logs.family(f.name)) {
		if !isRotationOf(f.name, file.Name) {
			continue
		}
		src, err := logs.open(ctx, file.Name)
		if err != nil {
			f.notice = wire.Gap
			break
		}
		s, _ := newScan(ctx, src, f.filter) // The feed meets any failure again.
		f.at, _ = src.position(f.name, s.start)
		f.at.Time-- // A feed at offset 0 goes to the oldest file that is later than this.
		f.resumed = true
		src.close()
		if first := s.lines.Undated; first != 0 && first < f.since {
			break
		}
	}
	return f.resumed
}

// finished reports whether the source is of a kind that never grows.
func (f *feed) finished() bool { return f.src.LastWords || f.src.packed != nil }

// lines reads on from the position, without moving it. A last line with no
// ending stays ahead of the position, unless the file is finished.
func (f *feed) lines(ctx context.Context, finished bool) (*wire.Batch, error) {
	batch, lines := f.src.batch(f.at.Offset), f.src.reader(ctx)
	batch.File.Name = f.name
	start := f.at.Offset
	if e := f.refused; e.End == start && e.Start < start && start < f.src.log().End && f.admits(lines.EntryAt(e.Start)) {
		start = e.Start
	}
	lines.MoveTo(start)
	var raw entry.Line
	for weight := 0; !f.past && (weight < batchBytes && batch.End-batch.Start < stepBytes || lines.Offset() < f.at.Offset); {
		ok := lines.Next(&raw)
		if batch.AtEnd = !ok || !raw.Ended && !raw.Split && !finished; !batch.AtEnd {
			batch.End, f.refused, f.unended.end = max(batch.End, raw.End), entry.Entry{}, 0
		} else if !ok || !f.isDue(&raw) {
			break
		}
		if f.matches(&raw) {
			if e := lines.EntryOf(&raw); f.admits(e) {
				line := f.decode(&raw, e, true)
				batch.Lines, weight = append(batch.Lines, line), weight+weigh(line)
			} else if f.past = f.isPast(e); !batch.AtEnd {
				f.refused = entry.Entry{Start: e.Start, End: raw.End}
			}
		}
		if batch.AtEnd {
			break
		}
	}
	f.src.mark(batch, lines)
	return batch, lines.Err()
}

// isDue reports, once, that a line with no ending has stopped growing. It may be
// the last that a dying program wrote.
func (f *feed) isDue(line *entry.Line) bool {
	u := &f.unended
	if u.end != line.End {
		u.end, u.since, u.sent = line.End, time.Now(), false
	}
	due := f.Partial && !u.sent && time.Since(u.since) >= unendedWait
	u.sent = u.sent || due
	return due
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
	batch, err := f.lines(ctx, f.finished())
	f.at, _ = src.position(f.name, batch.End)
	return batch, err
}
