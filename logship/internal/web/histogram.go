package web

import (
	"net/http"
	"time"

	"github.com/blobbus/blobbus/logship/internal/wire"
)

// histogram answers with events, as a search does, because counting may take
// longer than a proxy waits for a first byte.
func (h *handler) histogram(w http.ResponseWriter, r *http.Request) error {
	p := paramsOf(r)
	req := p.filteredRequest()
	if p.err != nil {
		return p.err
	}
	events := h.newEvents(w, r)
	sum, err := h.client.Count(events.ctx, p.workers(), req, events.relay)
	buckets := []map[string]int64{}
	for start := sum.First - sum.First%max(sum.Step, 1); sum.Step > 0 && len(buckets) <= int(sum.Last/sum.Step-sum.First/sum.Step); start += sum.Step {
		bucket := map[string]int64{"start": start / int64(time.Millisecond)}
		for level, n := range sum.At(max(start, sum.First)) {
			bucket[wire.Levels[level]] = n
		}
		buckets = append(buckets, bucket)
	}
	return events.finish(err, map[string]any{"step": sum.Step / int64(time.Millisecond), "buckets": buckets})
}
