// Package cachenode keeps verified copies of artifacts on a worker's disk.
//
// However many callers of [Cache.Get] want an artifact, it crosses the network
// once, and none of them sees a partial or stale file. A cache holds a blob at
// the BlobServer while it is in use, drops its copy when the blob is deleted or
// its job finishes, and keeps itself within a size limit.
//
// An open cache is a node on the bus: [Warm] fills every node with a job's
// artifacts, and [Nodes] reports their counters.
package cachenode
