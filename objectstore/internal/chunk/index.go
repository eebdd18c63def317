package chunk

import "github.com/blobbus/blobbus/objectstore/internal/wire"

// An indexer keeps the sequences of evenly spaced chunks, in bounded space:
// when it is full it drops every other one.
type indexer struct {
	first, last uint64
	count       int
	stride      int
	offsets     []uint64
}

func (x *indexer) add(seq uint64) {
	if x.count == 0 {
		x.first, x.stride = seq, 1
	}
	if x.count%x.stride == 0 {
		if len(x.offsets) == wire.MaxIndex {
			for i := range wire.MaxIndex / 2 {
				x.offsets[i] = x.offsets[2*i]
			}
			x.offsets, x.stride = x.offsets[:wire.MaxIndex/2], 2*x.stride
		}
		x.offsets = append(x.offsets, seq-x.first)
	}
	x.last = seq
	x.count++
}

func (x *indexer) finish(l *wire.Location) {
	l.First, l.Last = x.first, x.last
	if x.last-x.first+1 != uint64(x.count) {
		l.Index, l.Stride = x.offsets, x.stride
	}
}
