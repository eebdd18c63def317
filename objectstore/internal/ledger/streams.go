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

// StreamTotals are sums over the blobs that one stream holds.
type StreamTotals struct{ Blobs, Bytes int64 }

// StreamTotals returns the sums of every stream that holds a blob, deleted
// streams included.
func (v View) StreamTotals() map[string]StreamTotals {
	return view(v.m, func(x *index) map[string]StreamTotals { return maps.Clone(x.streams) })
}

// countStreams adds a blob once to each stream that holds it, or with a sign of
// -1 takes it out.
func (x *index) countStreams(r *Record, sign int64) {
	for i, h := range r.Holds {
		if h.Stream == "" || slices.ContainsFunc(r.Holds[:i], func(earlier Hold) bool { return earlier.Stream == h.Stream }) {
			continue
		}
		totals := x.streams[h.Stream]
		if x.streams[h.Stream] = (StreamTotals{totals.Blobs + sign, totals.Bytes + sign*r.Size}); totals.Blobs+sign == 0 {
			delete(x.streams, h.Stream)
		}
	}
}
