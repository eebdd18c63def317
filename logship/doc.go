// Package logship reads any worker's logs over NATS, with no port open on the
// worker.
//
// An [Agent] on the worker serves folders of log files, and a [Buffer] for a
// service that only writes to stdout. A [Client] lists workers and their files,
// downloads them, and has the agent do the work of a tail, a search or a
// follow, so that only the answer travels. [NewHandler] offers the same over
// HTTP, on Flink's routes.
//
// An agent can keep the recent tail of its logs in the store. After the worker
// has gone, the same calls read these last words.
package logship
