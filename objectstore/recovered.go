package objectstore

import (
	"context"

	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// Damage says that the ledger has lost entries:
//
//	Since      time.Time // when that was found
//	Cause      string    // what was found
//	Rebuilding bool      // some blobs may still lack their record
type Damage = wire.Damage

// ReleaseRecovered drops the [RecoveredHold] of the given blobs, which are then
// deleted as usual unless something else holds them. With no keys it drops that
// hold from every blob and declares the ledger sound again. It needs the
// operator's permissions.
func (c *Client) ReleaseRecovered(ctx context.Context, keys ...Key) error {
	for _, key := range keys {
		if err := wire.CheckKey(key); err != nil {
			return err
		}
	}
	if len(keys) == 0 {
		keys = []Key{{}}
	}
	for _, key := range keys {
		revision, err := c.servers.revision(ctx, key)
		if err == nil {
			_, err = poll[wire.Wait](ctx, c.servers, wire.OpReleaseRecovered, wire.ReleaseRecovered{Key: key, Revision: revision})
		}
		if err != nil {
			return err
		}
	}
	return nil
}
