package logship

import (
	"cmp"
	"math"
	"net/http"
	"regexp"
	"unicode/utf16"

	"github.com/blobbus/blobbus/logship/internal/text"
)

const (
	defaultMaxLine     = 16 << 10
	defaultSearchLimit = 1000
)

type batchJSON struct {
	Worker     string   `json:"worker"`
	File       fileJSON `json:"file"`
	Lines      []Line   `json:"lines"`
	Start      int64    `json:"start"`
	End        int64    `json:"end"`
	AtStart    bool     `json:"atStart"`
	AtEnd      bool     `json:"atEnd"`
	Generation string   `json:"generation"`
	Cursor     string   `json:"cursor,omitempty"`
	Notice     Notice   `json:"notice,omitempty"`
}

func batchJSONOf(b Batch) batchJSON {
	lines := make([]Line, len(b.Lines))
	for i, line := range b.Lines {
		line.Spans = spansInUTF16(line)
		lines[i] = line
	}
	return batchJSON{
		Worker: b.Worker, File: fileJSONOf(b.File), Lines: lines, Start: b.Start, End: b.End,
		AtStart: b.AtStart, AtEnd: b.AtEnd, Generation: b.Generation, Cursor: b.Cursor, Notice: b.Notice,
	}
}

// spansInUTF16 counts as JavaScript's strings do.
func spansInUTF16(line Line) (spans [][2]int) {
	bytes, units := 0, 0
	convert := func(index int) int {
		index = min(max(index, bytes), len(line.Text))
		for _, r := range line.Text[bytes:index] {
			units += utf16.RuneLen(r)
		}
		bytes = index
		return units
	}
	for _, span := range line.Spans {
		spans = append(spans, [2]int{convert(span[0]), convert(span[1])})
	}
	return spans
}

func (p *params) maxLine() ReadOption {
	return WithMaxLine(p.count("maxLine", defaultMaxLine, 1, text.MaxLine))
}

func (p *params) pattern() string {
	pattern := p.Get("q")
	if !p.flag("regex") {
		pattern = regexp.QuoteMeta(pattern)
	}
	if p.flag("ignoreCase") {
		pattern = "(?i)" + pattern
	}
	return pattern
}

func (p *params) workers() string { return cmp.Or(p.Get("worker"), AllWorkers) }

func (h *handler) lines(w http.ResponseWriter, r *http.Request) error {
	p := paramsOf(r)
	if p.Get("worker") == "" {
		p.refuse("worker", "an id from /taskmanagers")
	}
	opts := []ReadOption{p.maxLine(), WithLimit(p.count("limit", defaultPageLines, 1, maxPageLines))}
	opts = p.offset(p.offset(opts, "before", Before), "from", From)
	if p.err != nil {
		return p.err
	}
	page, err := h.client.Page(r.Context(), p.Get("worker"), p.Get("file"), opts...)
	if err != nil {
		return err
	}
	writeJSON(w, http.StatusOK, batchJSONOf(page))
	return nil
}

func (h *handler) search(w http.ResponseWriter, r *http.Request) error {
	p := paramsOf(r)
	if p.Get("q") == "" {
		p.refuse("q", "the text to search for")
	}
	pattern, around, limit := p.pattern(), p.count("context", 0, 0, maxContext), p.count("limit", defaultSearchLimit, 1, math.MaxInt32)
	opts := p.offset([]ReadOption{p.maxLine(), WithAround(around, around), WithLimit(limit)}, "from", From)
	if p.err != nil {
		return p.err
	}
	events := h.newEvents(w, r)
	defer events.close()
	matches := 0
	for batch, err := range h.client.Search(events.ctx, p.workers(), p.Get("file"), pattern, opts...) {
		if more, err := events.relay(batch, err); !more {
			return err
		}
		for _, line := range batch.Lines {
			if line.Match {
				matches++
			}
		}
	}
	events.send("end", "", map[string]any{"matches": matches, "limited": matches >= limit})
	return nil
}

func (h *handler) follow(w http.ResponseWriter, r *http.Request) error {
	p := paramsOf(r)
	opts := []ReadOption{p.maxLine(), WithTail(p.count("tail", 0, 0, math.MaxInt32)), WithCursor(cmp.Or(r.Header.Get("Last-Event-ID"), p.Get("cursor")))}
	if p.Get("q") != "" {
		opts = append(opts, WithFilter(p.pattern()))
	}
	if p.err != nil {
		return p.err
	}
	events := h.newEvents(w, r)
	defer events.close()
	opts = append(opts, func(r *request) { r.started = func() { events.write(heartbeat) } })
	for batch, err := range h.client.Follow(events.ctx, p.workers(), p.Get("file"), opts...) {
		if more, err := events.relay(batch, err); !more {
			return err
		}
	}
	events.send("end", "", struct{}{})
	return nil
}
