package files

import (
	"cmp"
	"context"
	"time"

	"github.com/blobbus/blobbus/logship/internal/entry"
	"github.com/blobbus/blobbus/logship/internal/wire"
)

// countBytes is how much is counted between two looks at the viewer.
const countBytes = 16 << 20

// count returns a histogram that spans the query's range, as far as it is past.
func (w *sweep) count(ctx context.Context, parts []part) (*wire.Histogram, error) {
	h := &wire.Histogram{}
	if end := min(w.until-1, time.Now().UnixNano()); w.since > 0 && w.since < end {
		h.At(w.since)
		h.At(end)
	}
	for _, p := range parts {
		s, err := w.start(ctx, p)
		if err == nil {
			for offset := s.start; err == nil && offset < s.end; err = cmp.Or(s.lines.Err(), w.skip(ctx, p.File, nil)) {
				offset = s.count(h, offset, offset+countBytes)
			}
			if notice := s.src.damage(); notice != "" && err == nil {
				err = w.send(wire.Batch{File: p.File, Notice: notice})
			}
			w.finish(s)
		}
		if err := w.skip(ctx, p.File, err); err != nil {
			return nil, err
		}
	}
	return h, nil
}

// count adds the entries that start from offset up to limit, and returns where
// the next one starts. An entry with an exception counts as an error.
func (s *scan) count(h *wire.Histogram, offset, limit int64) int64 {
	var (
		bucket   *wire.Counts
		from, to int64 // the times of bucket
		line     entry.Line
	)
	for offset < min(limit, s.end) {
		if s.matcher != nil {
			if s.lines.MoveTo(offset); !s.lines.Next(&line) {
				return s.end
			}
			if !s.matches(&line) {
				offset = line.End
				continue
			}
		}
		e := s.lines.EntryAt(offset)
		if e.End <= offset {
			return s.end
		}
		if offset = e.End; !s.takes(e) || e.Time <= 0 {
			continue
		}
		if e.Time < from || e.Time >= to {
			bucket = h.At(e.Time)
			from = e.Time - e.Time%h.Step
			to = from + h.Step
		}
		if e.Exception {
			e.Level = entry.Error
		}
		bucket[e.Level]++
	}
	return offset
}
