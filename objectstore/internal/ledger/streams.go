package ledger

import (
	"maps"
	"slices"

	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// Bind makes a hold last as long as a message in a stream.
func Bind(r *Record, name, stream string, created Time, seq uint64) (*Record, error) {
	return editHold(r, name, func(h *Hold) { *h = Hold{Name: name, At: h.At, Stream: stream, Created: created, Sequence: seq} })
}

// Streams returns the streams that hold blobs.
func (v View) Streams() []string {
	return view(v.m, func(x *index) []string { return slices.Collect(maps.Keys(x.byStream)) })
}

// A Binding is one hold by a stream.
type Binding struct {
	Key  wire.Key
	Hold Hold
}

// Bindings returns a stream's holds from a sequence on, in order.
func (v View) Bindings(stream string, from uint64, limit int) (found []Binding) {
	v.m.mu.RLock()
	defer v.m.mu.RUnlock()
	if o := v.m.index.byStream[stream]; o != nil {
		o.AscendGreaterOrEqual(slot{rank: int64(from)}, func(s slot) bool {
			for _, h := range s.blob.Holds {
				if h.Stream == stream && h.Sequence == uint64(s.rank) {
					found = append(found, Binding{s.blob.Key, h})
				}
			}
			return len(found) < limit
		})
	}
	return found
}
