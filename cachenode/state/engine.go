package state

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/sstable"

	"github.com/blobbus/blobbus/cachenode/internal/database"
)

// batchSize is where a long run of writes is cut into Pebble batches.
const batchSize = 64 << 10

// An engine is the Pebble database, and the record of whether it can be trusted.
type engine struct {
	db     *pebble.DB
	merger merger
	value  []byte // what get returns
	scans  int    // open iterators

	prefixFilter bool

	// Once a write has failed, the state no longer matches any input position.
	// The first such error ends broken, and every later call returns it.
	broken context.Context
	cancel context.CancelCauseFunc
}

func openEngine(dir string, memory int64, cfg Config) (*engine, error) {
	e := &engine{prefixFilter: !cfg.DisablePrefixFilter}
	e.broken, e.cancel = context.WithCancelCause(context.Background())
	failed := func(err error) { _ = e.fail(err) }

	memtable := min(memory/4, 64<<20)
	opts := &pebble.Options{
		Comparer: newComparer(),
		Merger:   e.merger.pebble(),
		// Named, so that a newer Pebble does not change what is stored.
		FormatMajorVersion: pebble.FormatTableFormatV6,
		// After a crash the worker reads its input again from the last checkpoint.
		DisableWAL: true,

		CacheSize:                   memory, // memtables are charged to it
		MemTableSize:                uint64(memtable),
		MemTableStopWritesThreshold: 3,

		// A checkpoint sends every table that a compaction has rewritten. So
		// compact level 0 seldom, and into a small base level.
		L0CompactionThreshold: 8,
		L0StopWritesThreshold: 24,
		LBaseMaxBytes:         min(memtable, 4<<20),
		// Pebble's own manifest travels whole with every checkpoint.
		MaxManifestFileSize: 64 << 10,

		EventListener: &pebble.EventListener{
			// Pebble would only log the first, and end the process on the second.
			BackgroundError: failed,
			DataCorruption:  func(info pebble.DataCorruptionInfo) { failed(info.Details) },
		},
	}
	opts.Experimental.ReadSamplingMultiplier = -1 // reads alone rewrite no table
	// Pebble takes a suffix for an old version and would move its value aside.
	opts.Experimental.SpanPolicyFunc = func([]byte) (pebble.SpanPolicy, []byte, error) {
		return pebble.SpanPolicy{DisableValueSeparationBySuffix: true}, nil, nil
	}
	opts.TargetFileSizes[0] = min(memtable, 1<<20) // doubling with each level
	for i := range opts.Levels {
		opts.Levels[i].FilterPolicy = bloom.FilterPolicy(10)
		// Snappy is the same code with and without cgo, on every processor.
		opts.Levels[i].Compression = func() *sstable.CompressionProfile { return sstable.SnappyCompression }
	}

	var err error
	e.db, err = database.Open(dir, opts, cfg.Logger, failed)
	if err == nil && e.err() != nil { // the disk takes no writes
		err = errors.Join(errors.Unwrap(e.err()), e.db.Close())
	}
	if err != nil {
		return nil, fmt.Errorf("open the state in %s: %w", dir, err)
	}
	return e, nil
}

// err reports why the engine can no longer be used, if it cannot.
func (e *engine) err() error {
	if e.broken.Err() == nil {
		return nil
	}
	return context.Cause(e.broken)
}

// fail breaks the engine unless err is nil.
func (e *engine) fail(err error) error {
	if err == nil {
		return nil
	}
	e.cancel(fmt.Errorf("the state store has stopped (close it, and open it to resume from its last checkpoint): %w", err))
	return e.err()
}

// get returns bytes that are valid until the next get.
func (e *engine) get(key []byte) ([]byte, bool, error) {
	value, closer, err := e.db.Get(key)
	if err != nil {
		if errors.Is(err, pebble.ErrNotFound) {
			return nil, false, nil
		}
		return nil, false, e.fail(err)
	}
	e.value = append(e.value[:0], value...)
	return e.value, true, e.fail(closer.Close())
}

// An op is a kind of write.
type op uint8

const (
	opSet op = iota
	opDelete
	opMerge
)

// write applies an op to the database, or to a batch of it.
func (e *engine) write(to pebble.Writer, op op, key, value []byte) error {
	switch op {
	case opDelete:
		return e.fail(to.Delete(key, pebble.NoSync))
	case opMerge:
		return e.fail(to.Merge(key, value, pebble.NoSync))
	}
	return e.fail(to.Set(key, value, pebble.NoSync))
}

// batch gives fn a function that writes. The writes are all visible when batch
// returns, and a failure of fn breaks the engine because some may be by then.
func (e *engine) batch(fn func(write writeFunc) error) error {
	b := e.db.NewBatch()
	defer b.Close()
	err := fn(func(op op, key, value []byte) error {
		if err := e.write(b, op, key, value); err != nil || b.Len() < batchSize {
			return err
		}
		defer b.Reset()
		return e.commit(b)
	})
	if err != nil {
		return e.fail(err)
	}
	return e.commit(b)
}

// commit refuses a batch once the engine is broken. Pebble could not flush it,
// so batches would pile up in memory.
func (e *engine) commit(b *pebble.Batch) error {
	if err := e.err(); err != nil {
		return err
	}
	return e.fail(b.Commit(pebble.NoSync))
}

type writeFunc func(op op, key, value []byte) error

// snapshot links or copies the whole database into dir, which it replaces.
func (e *engine) snapshot(ctx context.Context, dir string) error {
	// With no write-ahead log, Pebble's checkpoint holds only what is in tables.
	flushed, err := e.db.AsyncFlush()
	if err != nil {
		return e.fail(err)
	}
	select {
	case <-flushed:
	case <-e.broken.Done():
		return e.err()
	case <-ctx.Done():
		return ctx.Err()
	}
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	// Package database hides some failed writes from Pebble, so check for those too.
	err = e.db.Checkpoint(dir)
	return cmp.Or(e.err(), err)
}

// compact rewrites the tables into one level, so that no compaction is due.
func (e *engine) compact(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(e.broken, cancel)()
	err := e.db.Compact(ctx, space(0).append(nil), space(math.MaxUint16).append(nil), false)
	return cmp.Or(e.err(), err)
}
