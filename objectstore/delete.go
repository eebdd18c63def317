package objectstore

import (
	"context"

	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// DeleteIf is [Client.Delete], but only if cond accepts the blob's description.
// A blob that is put after cond saw it is spared. Sparing one is no error.
func (c *Client) DeleteIf(ctx context.Context, key Key, cond func(Info) bool, opts ...DeleteOption) error {
	var o deleteOptions
	for _, opt := range opts {
		opt(&o)
	}
	if err := wire.CheckKey(key); err != nil {
		return err
	}
	// Read the revision before the description. A put that the description does
	// not show is then later than the revision, and the BlobServer spares it.
	revision, err := c.servers.revision(ctx, key)
	if err != nil {
		return err
	}
	if cond != nil {
		if info, err := c.Stat(ctx, key); err != nil || !cond(info) {
			return err
		}
	}
	return c.servers.tell(ctx, wire.OpDelete, wire.Delete{Key: key, Force: o.force, Revision: revision})
}
