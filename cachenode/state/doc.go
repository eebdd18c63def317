// Package state keeps a stream worker's state by key, on Pebble, and
// checkpoints it as blobs so that the worker can resume on any machine.
//
// [Open] a [Store], declare its states with [NewValue], [NewMap], [NewList],
// [NewReducing] and [NewJoin], and apply the input that follows
// [Store.Position]. Call [Store.Checkpoint] now and then. The state and the
// position are committed together, so each input counts exactly once in the
// state however often the worker dies.
//
// Keys are strings, integers, booleans, types that marshal themselves, or
// arrays and structs of those with every field exported. Values are whatever
// msgpack, or the [Codec] given, can encode; they are copied in and out.
//
// Besides its own errors the package returns those of [objectstore], among them
// ErrInvalid for a wrong call, and [bus.ErrVersion] for a folder or a checkpoint
// of a newer format. If the disk or a join's emit function fails, the Store
// stops: every later call returns that error, and no checkpoint can record the
// half-done work.
package state
