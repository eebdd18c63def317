package state

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/blobbus/blobbus/objectstore"
)

const (
	defaultMemory = 128 << 20
	minMemory     = 1 << 20
	maxKeep       = 16
)

// Config says where a Store works and whose state it holds. Only Dir is needed.
type Config struct {
	// Dir is a folder for this Store alone, made if need be. Nothing in it has
	// to survive: Open makes it match the checkpoint.
	Dir string

	// Job owns the checkpoints, and finishing it deletes them. Name tells apart
	// the stores of one job, such as one for each partition of its input. Both
	// are "default" when empty.
	Job, Name string

	// Memory is shared by Pebble's block cache and memtables, the write-back
	// cache and the batches of joins. The default is 128 MiB, the least 1 MiB.
	Memory int64

	// Keep is how many checkpoints are kept: 2 by default, 16 at most.
	Keep int

	// From is the ID of the checkpoint to restore. Zero means the latest.
	From uint64

	// LeaseTTL is how long the uploads of a checkpoint stay held after its
	// worker dies in the middle of it. The default is a minute.
	LeaseTTL time.Duration

	// These turn off one acceleration each. They change neither results nor
	// the stored format, so they may differ from one Open to the next.
	DisablePrefixFilter, DisableCache, DisableMerge, DisableJoinCache bool

	// Logger is silent when nil.
	Logger *slog.Logger
}

func (c Config) withDefaults() (Config, error) {
	c.Memory = cmp.Or(c.Memory, defaultMemory)
	c.Keep = cmp.Or(c.Keep, 2)
	c.LeaseTTL = cmp.Or(c.LeaseTTL, time.Minute)
	c.Logger = cmp.Or(c.Logger, slog.New(slog.DiscardHandler))
	switch {
	case c.Dir == "":
		return c, invalidf("state.Config.Dir is empty: name a folder for the state's working files")
	case c.Memory < minMemory:
		return c, invalidf("state.Config.Memory is %d bytes: give at least 1 MiB (1 << 20), or 0 for the default", c.Memory)
	case c.Keep < 0 || c.Keep > maxKeep:
		return c, invalidf("state.Config.Keep is %d: keep from 1 to %d checkpoints, or give 0 for the default", c.Keep, maxKeep)
	case c.LeaseTTL < 100*time.Millisecond:
		return c, invalidf("state.Config.LeaseTTL is %v: give at least 100ms, or 0 for the default", c.LeaseTTL)
	}
	return c, nil
}

// A Store holds the states of one worker. It and its states are for one
// goroutine at a time; give each partition of the input a Store of its own.
type Store struct {
	cfg    Config
	dir    *workDir
	engine *engine
	cache  *cache
	closed bool

	remote    remote
	position  Position
	uploaded  map[string]objectstore.Key // the tables known to be blobs, by file name
	mostlyNew bool                       // most of the last snapshot's bytes had to be put

	catalog  catalog
	declared map[string]bool

	joins      []batcher
	joinBudget int
	joinScans  int64
}

// Open takes over the state of cfg's job and name, and restores its latest
// checkpoint, if any, into cfg.Dir. From then on, a worker that had it open can
// commit nothing. Resume the input after [Store.Position].
//
// With nil blobs the Store starts empty and cannot take checkpoints, which
// suits tests. ctx governs only the opening.
func Open(ctx context.Context, blobs *objectstore.Client, cfg Config) (_ *Store, err error) {
	if cfg, err = cfg.withDefaults(); err != nil {
		return nil, err
	}
	if blobs == nil && cfg.From != 0 {
		return nil, invalidf("checkpoint %d cannot be restored without a BlobClient: give one to state.Open", cfg.From)
	}
	s := &Store{
		cfg:      cfg,
		remote:   newRemote(blobs, cfg.Job, cfg.Name),
		catalog:  catalog{States: map[string]declaration{}},
		declared: map[string]bool{},
	}
	// Lock the folder first, so that a wrong Dir fails before this worker has
	// taken the state over from a running one.
	if s.dir, err = lockWorkDir(cfg.Dir); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.dir.lock.Close())
		}
	}()
	if err := s.restore(ctx); err != nil {
		return nil, err
	}

	var cacheBudget int
	if !cfg.DisableCache {
		cacheBudget = int(cfg.Memory / 8)
	}
	if !cfg.DisableJoinCache {
		s.joinBudget = int(cfg.Memory / 8)
	}
	if s.engine, err = openEngine(s.dir.db(), cfg.Memory-int64(cacheBudget+s.joinBudget), cfg); err != nil {
		return nil, err
	}
	s.cache = newCache(s.engine, cacheBudget, !cfg.DisableMerge)
	return s, nil
}

// Position returns the input position of the checkpoint last restored or
// committed. With no checkpoint it is nil, in which every input is at zero.
func (s *Store) Position() Position { return maps.Clone(s.position) }

// flush gives Pebble everything that waits in memory.
func (s *Store) flush() error {
	// One join may feed another, in any order of declaration.
	for {
		i := slices.IndexFunc(s.joins, func(j batcher) bool { return !j.idle() })
		if i < 0 {
			return s.cache.flush()
		}
		if err := s.joins[i].Flush(); err != nil {
			return err
		}
	}
}

// Stats counts what the accelerations have done since Open.
type Stats struct {
	CacheHits, CacheMisses int64
	CacheBypasses          int64 // misses for which the cache stepped aside
	CacheBytes             int64 // in the cache now
	TablesSkipped          int64 // reads of a table that its filter saved
	JoinScans              int64 // reads of one key's records on one side
	DiskBytes              int64 // in the working folder now
}

// Stats returns the Store's counts, or zeros once it is closed.
func (s *Store) Stats() Stats {
	if s.closed {
		return Stats{}
	}
	m := s.engine.db.Metrics()
	return Stats{
		CacheHits: s.cache.hits, CacheMisses: s.cache.misses, CacheBypasses: s.cache.bypasses, CacheBytes: int64(s.cache.size),
		TablesSkipped: m.Filter.Hits, JoinScans: s.joinScans, DiskBytes: int64(m.DiskSpaceUsage()),
	}
}

// Close ends the Store without a checkpoint: what changed since the last one is
// discarded. The folder stays, to spare the next Open some downloads, and may
// be deleted. Closing twice does nothing.
func (s *Store) Close() error {
	if s.closed {
		return nil
	}
	if s.engine.scans > 0 {
		return invalidf("the state store is being read: close it after the loop or the emit function returns")
	}
	s.closed = true
	s.engine.cancel(ErrClosed)
	return errors.Join(s.engine.db.Close(), s.dir.lock.Close())
}
