package cachenode

import (
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/objectstore"
)

func (s site) awaitStale(c *Cache, key objectstore.Key) {
	s.t.Helper()
	s.await("the invalidation has arrived", func() bool {
		c.index.mu.Lock()
		defer c.index.mu.Unlock()
		return c.index.entries[key].stale()
	})
}

func TestDeletionDropsCopiesOnEveryNode(t *testing.T) {
	s := newSite(t)
	a := s.put("job", kib)
	idle, busy := s.open(Config{}), s.open(Config{Name: "busy"})
	s.use(idle, a)
	open := s.get(busy, a)

	err := s.Blobs.Delete(t.Context(), a.key)
	require.ErrorIs(t, err, objectstore.ErrHeld)
	require.ErrorContains(t, err, "cache-busy-")
	s.forceDelete(a.key)
	s.awaitEmpty(idle)
	s.awaitStale(busy, a.key)
	s.requireFile(open.Path(), a.data)
	_, err = busy.Get(t.Context(), a.key)
	require.ErrorIs(t, err, objectstore.ErrNotFound)
	s.requireFile(open.Path(), a.data)

	require.NoError(t, open.Close())
	require.Empty(t, contents(t, busy.index.disk.dir))
	require.EqualValues(t, 1, busy.Stats().Invalidations)
}

func TestBlobPutAgainRevivesAnOpenCopy(t *testing.T) {
	s := newSite(t)
	a := s.put("job", kib)
	c := s.open(Config{})
	open := s.get(c, a)
	s.forceDelete(a.key)
	s.awaitStale(c, a.key)
	_, err := s.Blobs.PutBytes(t.Context(), "job", a.data)
	require.NoError(t, err)
	s.use(c, a)
	require.True(t, s.heldByCache(a.key))
	require.NoError(t, open.Close())
	require.FileExists(t, open.Path())
	require.EqualValues(t, kib, c.Stats().BytesFetched)
}

func TestFinishingAJobDropsItsCopiesAlone(t *testing.T) {
	s := newSite(t)
	c := s.open(Config{})
	a, b := s.put("a", kib), s.put("a", kib)
	idle, open, other := s.use(c, a), s.get(c, b), s.use(c, s.put("ab", kib))
	require.NoError(t, s.Blobs.FinishJob(t.Context(), "a"))
	s.await("the idle copy goes", func() bool { return !exists(idle) })
	s.requireFile(open.Path(), b.data)
	require.NoError(t, open.Close())
	require.NoFileExists(t, open.Path())
	require.FileExists(t, other)

	// The blob is still there for the store's retention, and a new copy of it stays.
	s.use(c, a)
	require.NoError(t, c.Sync(t.Context()))
	require.FileExists(t, idle)
}

func TestNodeReconcilesOnReturn(t *testing.T) {
	for _, absence := range []string{"cut off", "stopped"} {
		t.Run(absence, func(t *testing.T) {
			s, wire := newSite(t), new(cable)
			c := s.open(Config{}, nats.SetCustomDialer(wire))
			deleted := []artifact{s.put("few", 1), s.put("many", 1)}
			for _, a := range append(deleted, s.put("finished", 1)) {
				s.use(c, a)
			}
			kept := []string{s.use(c, s.put("few", 8, objectstore.WithHold("other")))}
			for range listThreshold {
				kept = append(kept, s.use(c, s.put("many", 8)))
			}
			if absence == "stopped" {
				require.NoError(t, c.Close())
			} else {
				s.unplug(c, wire)
			}
			for _, a := range deleted {
				s.forceDelete(a.key)
			}
			require.NoError(t, s.Blobs.FinishJob(t.Context(), "finished"))
			require.Len(t, c.Entries(), len(kept)+3)

			wire.cut.Store(false)
			if absence == "stopped" {
				c = s.open(Config{Dir: c.index.disk.dir})
				_, err := c.Get(t.Context(), deleted[0].key)
				require.ErrorIs(t, err, objectstore.ErrNotFound, "even before it has reconciled")
			}
			s.await("the dead copies go", func() bool { return len(c.Entries()) == len(kept) })
			for _, path := range kept {
				require.FileExists(t, path)
			}
		})
	}
}

func TestDeletionThatRacesADownloadWins(t *testing.T) {
	// The small blob has arrived in full when the gate stops it.
	for name, size := range map[string]int{"last byte": kib, "half way": 20 * big} {
		t.Run(name, func(t *testing.T) {
			s, g := newSite(t), newGate()
			a := s.put("job", size)
			c := s.open(Config{tap: g.tap})
			require.NoError(t, c.subscriptions[0].Close(), "the event is lost")
			result := getAsync(t.Context(), c, a.key)
			<-g.reached
			s.forceDelete(a.key)
			g.verdict <- nil
			require.ErrorIs(t, (<-result).err, objectstore.ErrNotFound)
			require.Empty(t, contents(t, c.index.disk.dir))
		})
	}
}

func TestJobThatFinishesDuringADownloadLosesTheCopyAtClose(t *testing.T) {
	s, g := newSite(t), newGate()
	a := s.put("job", big)
	c := s.open(Config{tap: g.tap})
	result := getAsync(t.Context(), c, a.key)
	<-g.reached
	require.NoError(t, s.Blobs.FinishJob(t.Context(), "job"))
	s.awaitStale(c, a.key)
	g.verdict <- nil
	r := <-result
	require.NoError(t, r.err)
	s.requireFile(r.file.Path(), a.data)
	require.NoError(t, r.file.Close())
	require.Empty(t, contents(t, c.index.disk.dir))
}

func TestDownloadThatResumesAfterItsJobFinishedLeavesNoCopy(t *testing.T) {
	for _, absence := range []string{"deaf", "stopped"} {
		t.Run(absence, func(t *testing.T) {
			s, g := newSite(t), newGate()
			a := s.put("job", big)
			c := s.open(Config{tap: g.tap})
			s.interrupt(c, g, a)
			require.NoError(t, c.subscriptions[0].Close(), "the event is lost")
			require.NoError(t, s.Blobs.FinishJob(t.Context(), "job"))
			if absence == "stopped" {
				require.NoError(t, c.Close())
				c = s.open(Config{Dir: c.index.disk.dir})
			} else {
				c.loader.resume(a.key) // as when it gets ahead of a restart's Sync
			}
			s.awaitEmpty(c)
		})
	}
}

func TestHitsWorkWhileNATSIsDown(t *testing.T) {
	s, wire := newSite(t), new(cable)
	a := s.put("job", kib)
	c := s.open(Config{}, nats.SetCustomDialer(wire))
	s.use(c, a)
	s.unplug(c, wire)
	s.use(c, a)
	require.NoError(t, c.Close())

	c, err := Open(c.blobs, Config{Dir: c.index.disk.dir})
	require.NoError(t, err)
	defer c.Close()
	open := s.get(c, a)
	defer open.Close()
	require.EqualValues(t, 1, c.Stats().Hits)
}

func TestNodeHoldsABlobWhileItIsOpen(t *testing.T) {
	s := newSite(t)
	a := s.put("job", kib)
	c := s.open(Config{})
	f := s.get(c, a)
	require.True(t, s.heldByCache(a.key))
	require.NoError(t, f.Close())
	s.await("the hold goes", func() bool { return !s.heldByCache(a.key) })

	s.get(c, a)
	s.await("a hit holds it again", func() bool { return s.heldByCache(a.key) })
	require.NoError(t, c.Close())
	require.False(t, s.heldByCache(a.key))
}

func TestHoldLapsesWithTheNodeAndReturnsWithIt(t *testing.T) {
	s, wire := newSite(t), new(cable)
	a := s.put("job", kib)
	c := s.open(Config{LeaseTTL: time.Second}, nats.SetCustomDialer(wire))
	s.get(c, a)
	s.unplug(c, wire)
	s.await("the lease lapses", func() bool { return !s.heldByCache(a.key) })
	wire.cut.Store(false)
	s.await("the hold is made again", func() bool { return s.heldByCache(a.key) })
}
