package repair

import (
	"context"
	"errors"

	"github.com/blobbus/blobbus/objectstore/internal/chunk"
	"github.com/blobbus/blobbus/objectstore/internal/ledger"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// Recover makes a key's record name every object that the key has. If the ledger
// has an out-of-date record, an object that it does not name becomes its copy when
// it has no good one, and is retired once it is seen to have one in that tier.
func (p *Repairer) Recover(ctx context.Context, key wire.Key) error {
	_, unnamed, err := p.cat.Recover(ctx, key)
	for _, object := range unnamed {
		err = errors.Join(err, p.adopt(ctx, object))
	}
	return err
}

func (p *Repairer) adopt(ctx context.Context, object chunk.Object) error {
	// An object in the HA tier shows that the blob is durable, whatever its record says.
	if wire.TierOf(object.Bucket) == wire.HATier {
		if _, err := p.cat.Update(ctx, object.Key, ledger.IfLive(ledger.MakeDurable)); err != nil {
			return err
		}
	}
	if _, err := p.Repair(ctx, object.Key, EveryByte, nil); err != nil {
		return err
	}
	r, err := p.cat.Ledger.Get(ctx, object.Key)
	if err != nil || !r.Live() {
		return err
	}
	if !r.Lost {
		_, err = p.cat.Update(ctx, r.Key, ledger.RetireCopy(r, object.Location))
		return err
	}
	if err = p.verify(ctx, r, object.Location, nil); chunk.Bad(err) {
		return nil // What is left of a lost blob stays until the blob is deleted.
	}
	if err == nil {
		_, err = p.attach(ctx, r, object.Location, true)
	}
	if err == nil {
		_, err = p.Repair(ctx, object.Key, EveryByte, nil)
	}
	return err
}
