package ledger

import (
	"maps"
	"slices"

	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// ForMessage reports whether h is for a message that a stream has or may have.
func (h Hold) ForMessage() bool { return h.Subject != "" || h.Published != "" || h.Stream != "" }

// Bound reports whether h lasts as long as a message in a stream that exists.
func (h Hold) Bound() bool { return h.Stream != "" && h.Expires == 0 }

// BoundTo returns h as a hold that lasts as long as a message in a stream.
func (h Hold) BoundTo(stream string, created Time, seq uint64) Hold {
	return Hold{Name: h.Name, At: h.At, Since: h.Since, Stream: stream, Created: created, Sequence: seq}
}

// Bind makes a hold last as long as a message in a stream.
func Bind(r *Record, name, stream string, created Time, seq uint64) (*Record, error) {
	return editHold(r, name, func(h *Hold) { *h = h.BoundTo(stream, created, seq) })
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
				if h.Bound() && h.Stream == stream && h.Sequence == uint64(s.rank) {
					found = append(found, Binding{s.blob.Key, h})
				}
			}
			return len(found) < limit
		})
	}
	return found
}
