package objectstore

import (
	"cmp"
	"context"
	"sync/atomic"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore/internal/jsapi"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// blobServers is what a client knows of the BlobServers, and makes its calls to them.
type blobServers struct {
	bus    *bus.Bus
	api    *jsapi.API
	placer placer

	id    uint64
	calls atomic.Uint64
	seen  atomic.Uint64 // the ledger's revision at the latest deletion or job's end
	// settled is the connection's count of reconnects when the presence of a
	// BlobServer was last known.
	settled       atomic.Uint64
	domainChecked atomic.Bool
	favoured      atomic.Pointer[favourite]
}

// caller numbers a call that changes a hold.
func (s *blobServers) caller() wire.Caller {
	return wire.Caller{ID: s.id, Seq: s.calls.Add(1), Seen: s.seen.Load()}
}

// inOrder makes a call that changes a hold, and numbers it in *caller. If a
// BlobServer takes it for a late repeat, inOrder sends it again with the revision
// that it was told: at once, and after a pause if that was not enough.
func (s *blobServers) inOrder(ctx context.Context, caller *wire.Caller, send func() error) error {
	*caller = s.caller()
	var backoff jsapi.Backoff
	for first := true; ; first = false {
		err := send()
		revision, behind := wire.IsBehind(err)
		if !behind {
			return err
		}
		if caller.Seen = revision; revision > s.seen.Load() {
			s.seen.Store(revision)
		}
		if !first && !backoff.Again(ctx) {
			return cmp.Or(ctx.Err(), bus.Errorf(wire.ErrUnavailable, "too many clients change the holds of one blob at once: try again"))
		}
	}
}

// checkDomain refuses to look for the buckets in the wrong JetStream domain,
// where they would only seem to be down. It asks once, and only if the buckets
// are in a domain and the client names none.
func (s *blobServers) checkDomain(ctx context.Context, buckets string) error {
	if buckets == "" || s.api.Domain != "" || s.domainChecked.Load() {
		return nil
	}
	if own := s.api.OwnDomain(ctx); own != "" && own != buckets {
		return wire.Invalid("the blobs are in JetStream domain %q and this connection is in %q: name the first with --domain or WithDomain", buckets, own)
	}
	s.domainChecked.Store(true)
	return nil
}
