package main

import (
	"cmp"

	"github.com/nats-io/nats.go"

	"github.com/blobbus/blobbus/objectstore"
)

// blobsOffline is for a command that has work to do from local files after
// connect has failed with a noNATSError. It returns a BlobClient whose
// connection comes up whenever NATS does.
func (a *app) blobsOffline() (*objectstore.Client, error) {
	c, err := a.connection.withContext()
	if err != nil {
		return nil, err
	}
	options, err := c.options()
	if err != nil {
		return nil, err
	}
	options = append(append(options, a.connectionOptions()...), nats.RetryOnFailedConnect(true))
	if a.nc, err = nats.Connect(cmp.Or(c.URL, nats.DefaultURL), options...); err != nil {
		return nil, err
	}
	return a.blobs()
}
