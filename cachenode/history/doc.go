// Package history keeps finished jobs browsable after their blobs have gone.
//
// An archive is a set of JSON documents by path, in the format of Flink's
// HistoryServer, that describes one job or one application. [Import] and [Put]
// store one as a durable blob. A [Node] follows the stored archives, unpacks
// them into a local folder that it can always rebuild, and answers the
// HistoryServer's HTTP routes.
package history
