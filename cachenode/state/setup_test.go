package state

import (
	"cmp"
	"iter"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/objectstore"
	"github.com/blobbus/blobbus/objectstore/blobtest"
	"github.com/blobbus/blobbus/objectstore/server"
)

// install deletes released blobs soon, so that a missing hold shows.
func install(t *testing.T) *blobtest.Installation {
	return blobtest.Start(t, blobtest.WithServer(server.Config{Retention: 50 * time.Millisecond}))
}

// open uses a new folder and the least memory unless told otherwise.
func open(t *testing.T, blobs *objectstore.Client, cfg Config) *Store {
	t.Helper()
	if cfg.Dir == "" {
		cfg.Dir = t.TempDir()
	}
	cfg.Memory = cmp.Or(cfg.Memory, minMemory)
	s, err := Open(t.Context(), blobs, cfg)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

// must and its like panic, which fails the test with the caller's line.
func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// maybe is the result of a Get, nil if nothing was found.
func maybe[T any](v T, found bool, err error) any {
	if check(err); !found {
		return nil
	}
	return v
}

func collect[T any](items iter.Seq2[T, error]) (all []T) {
	for item, err := range items {
		all = append(all, must(item, err))
	}
	return all
}

// toTables moves everything in memory to Pebble's tables.
func toTables(s *Store) {
	check(s.flush())
	check(s.engine.db.Flush())
}

func compact(t *testing.T, s *Store) {
	toTables(s)
	check(s.engine.compact(t.Context()))
}
