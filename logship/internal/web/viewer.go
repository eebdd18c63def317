package web

import (
	"cmp"
	"math"
	"net/http"
	"regexp"
	"unicode/utf16"

	"github.com/blobbus/blobbus/logship/internal/client"
	"github.com/blobbus/blobbus/logship/internal/text"
	"github.com/blobbus/blobbus/logship/internal/wire"
)

const (
	defaultMaxLine     = 16 << 10
	defaultSearchLimit = 1000
)

type batchJSON struct {
	Worker     string      `json:"worker"`
	File       fileJSON    `json:"file"`
	Lines      []wire.Line `json:"lines"`
	Start      int64       `json:"start"`
	End        int64       `json:"end"`
	AtStart    bool        `json:"atStart"`
	AtEnd      bool        `json:"atEnd"`
	Generation string      `json:"generation"`
	Cursor     string      `json:"cursor,omitempty"`
	Notice     wire.Notice `json:"notice,omitempty"`
}

func batchJSONOf(b wire.Batch) batchJSON {
	lines := make([]wire.Line, len(b.Lines))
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
func spansInUTF16(line wire.Line) (spans [][2]int) {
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

func (p *params) request() client.Request {
	return client.Request{Query: wire.Query{File: p.Get("file"), MaxLine: p.count("maxLine", defaultMaxLine, 1, text.MaxLine)}}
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

func (p *params) workers() string { return cmp.Or(p.Get("worker"), wire.AllWorkers) }

func (h *handler) lines(w http.ResponseWriter, r *http.Request) error {
	p := paramsOf(r)
	if p.Get("worker") == "" {
		p.refuse("worker", "an id from /taskmanagers")
	}
	req := p.request()
	req.Limit, req.Before, req.From = p.count("limit", wire.DefaultPageLines, 1, wire.MaxPageLines), p.offset("before"), p.offset("from")
	if p.err != nil {
		return p.err
	}
	page, err := h.client.Page(r.Context(), p.Get("worker"), req)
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
	req, around := p.request(), p.count("context", 0, 0, wire.MaxContext)
	req.Pattern, req.From, req.Above, req.Below = new(p.pattern()), p.offset("from"), around, around
	req.Limit = p.count("limit", defaultSearchLimit, 1, math.MaxInt32)
	if p.err != nil {
		return p.err
	}
	events, matches := h.newEvents(w, r), 0
	err := h.client.Search(events.ctx, p.workers(), req, func(batch wire.Batch, err error) bool {
		for _, line := range batch.Lines {
			if line.Match {
				matches++
			}
		}
		return events.relay(batch, err)
	})
	return events.finish(err, map[string]any{"matches": matches, "limited": matches >= req.Limit})
}

func (h *handler) follow(w http.ResponseWriter, r *http.Request) error {
	p := paramsOf(r)
	req := p.request()
	req.Tail, req.Cursor = new(p.count("tail", 0, 0, math.MaxInt32)), cmp.Or(r.Header.Get("Last-Event-ID"), p.Get("cursor"))
	if p.Get("q") != "" {
		req.Pattern = new(p.pattern())
	}
	if p.err != nil {
		return p.err
	}
	events := h.newEvents(w, r)
	req.Started = func() { events.write(heartbeat) }
	return events.finish(h.client.Follow(events.ctx, p.workers(), req, events.relay), struct{}{})
}
