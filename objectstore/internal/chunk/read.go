package chunk

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/blobbus/blobbus/objectstore/internal/jsapi"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// A Download describes a read of bytes From up to To of one blob.
type Download struct {
	Size      int64
	From, To  int64
	Locations []wire.Location // best first

	// Relocate, if set, is asked for the blob's copies when all known ones have
	// failed, and makes the download outlast transient failures.
	Relocate func(context.Context) ([]wire.Location, error)
	// Damaged, if set, hears of each copy that proves bad.
	Damaged func(wire.Location, error)
}

// A Reader hands over checked bytes, from whichever copy can give the next
// chunk. It is not safe for concurrent use.
type Reader struct {
	Download
	m       *Mover
	fetcher *fetcher
	failed  map[place]error // since the last progress
}

// A place tells copies apart. A reference's hint may name the right upload in the
// wrong place, and its failure says nothing about the copy that the ledger names.
type place struct {
	bucket, upload string
	chunkSize      int
	first, last    uint64
}

func placeOf(l wire.Location) place { return place{l.Bucket, l.Upload, l.ChunkSize, l.First, l.Last} }

// Read begins a download. It uses the network only in Next.
func (m *Mover) Read(d Download) *Reader { return &Reader{Download: d, m: m} }

// Next returns the bytes that follow, which the caller may keep, or io.EOF.
// If every copy is bad at that place, the error satisfies Bad.
func (r *Reader) Next(ctx context.Context) ([]byte, error) {
	var backoff jsapi.Backoff
	for relocated := false; r.From < r.To; {
		data, err := r.tryCopies(ctx)
		if err == nil {
			return data, nil
		}
		transient := errors.Is(err, wire.ErrUnavailable)
		if r.Relocate == nil || !transient && !Bad(err) || relocated && !backoff.Again(ctx) {
			return nil, err
		}
		// A deletion, a repair or an HA copy may have come since the last look.
		locations, locateErr := r.Relocate(ctx)
		if locateErr != nil {
			return nil, locateErr
		}
		r.Locations, relocated = locations, true
		if transient {
			for failed, cause := range r.failed {
				// Those that failed go last, and get another try.
				r.demote(failed)
				if !Bad(cause) {
					delete(r.failed, failed)
				}
			}
		} else if !slices.ContainsFunc(locations, func(l wire.Location) bool { return r.failed[placeOf(l)] == nil }) {
			return nil, err
		}
	}
	return nil, io.EOF
}

func (r *Reader) demote(failed place) {
	if i := slices.IndexFunc(r.Locations, func(l wire.Location) bool { return placeOf(l) == failed }); i >= 0 {
		r.Locations = slices.Concat(r.Locations[:i], r.Locations[i+1:], r.Locations[i:i+1])
	}
}

// tryCopies returns the next bytes, or else the failure that leaves most hope.
func (r *Reader) tryCopies(ctx context.Context) (data []byte, failure error) {
	failure = wire.ErrCorrupt
	for _, loc := range r.Locations {
		err := r.failed[placeOf(loc)]
		if err == nil {
			if data, err = r.read(ctx, loc); err == nil {
				// A copy that is bad here may be the good one further on.
				clear(r.failed)
				return data, nil
			}
			if errors.Is(err, ErrNotYet) {
				return nil, err
			}
			r.Close()
			err = fmt.Errorf("bucket %s: %w", loc.Bucket, err)
			if ctx.Err() != nil || !Bad(err) && !errors.Is(err, wire.ErrUnavailable) {
				return nil, err
			}
			if Bad(err) && r.Damaged != nil {
				r.Damaged(loc, err)
			}
			if r.failed == nil {
				r.failed = map[place]error{}
			}
			r.failed[placeOf(loc)] = err
			r.demote(placeOf(loc))
		}
		if Bad(failure) {
			failure = err
		}
	}
	return nil, failure
}

func (r *Reader) read(ctx context.Context, loc wire.Location) ([]byte, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if r.fetcher == nil {
		r.fetcher = r.m.fetch(loc, r.Size, r.From, r.To)
	}
	for {
		offset := r.fetcher.offset()
		data, err := r.fetcher.next(ctx)
		if err != nil {
			return nil, err
		}
		if end := min(offset+int64(len(data)), r.To); end > r.From {
			data, r.From = data[r.From-offset:end-offset], end
			return data, nil
		}
	}
}

// Close returns the reader's share of the budget. Next may be called again.
func (r *Reader) Close() {
	if r.fetcher != nil {
		r.fetcher.close()
		r.fetcher = nil
	}
}
