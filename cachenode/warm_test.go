package cachenode

import (
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore"
)

func TestWarmFillsEveryNodeAndSaysWhichAreReady(t *testing.T) {
	s := newSite(t)
	all := []artifact{s.put("job", big), s.put("job", kib)}
	other := s.put("other", kib)
	_, err := Warm(t.Context(), s.Blobs, "job")
	require.ErrorIs(t, err, bus.ErrNoResponders)
	_, err = Warm(t.Context(), s.Blobs, "unknown")
	require.ErrorIs(t, err, objectstore.ErrNotFound)

	ready := []*Cache{s.open(Config{Name: "a"}), s.open(Config{Name: "b"})}
	s.open(Config{Name: "c-small", MaxBytes: big})
	s.get(s.open(Config{Name: "d-crowded", MaxBytes: big + kib}), other)
	report, err := Warm(t.Context(), s.Blobs, "job", WithNodes("d-crowded", "c-small", "b", "a"), WithWait(time.Minute))
	require.NoError(t, err)
	require.Equal(t, []Readiness{{Node: "a", Files: 2, Bytes: big + kib}, {Node: "b", Files: 2, Bytes: big + kib}}, report[:2])
	require.ErrorIs(t, report[2].Err, ErrFull)
	require.ErrorIs(t, report[3].Err, ErrFull)
	for _, c := range ready {
		for _, a := range all {
			s.use(c, a)
		}
		require.NoFileExists(t, c.index.disk.path(other.key))
	}

	nodes, err := Nodes(t.Context(), s.Blobs, WithNodes("b"), WithWait(time.Minute))
	require.NoError(t, err)
	require.Equal(t, []Stats{ready[1].Stats()}, nodes)
	// A download that ends between two of Warm's calls is a hit to the second.
	require.EqualValues(t, 4, nodes[0].Hits+nodes[0].Misses)
	require.EqualValues(t, big+kib, nodes[0].BytesFetched)
	s.await("without names, all answer", func() bool {
		nodes, err := Nodes(t.Context(), s.Blobs)
		return err == nil && len(nodes) == 4
	})

	report, err = Warm(t.Context(), s.Blobs, "job", WithNodes("absent"), WithWait(time.Millisecond))
	require.NoError(t, err)
	require.Len(t, report, 1)
	require.ErrorIs(t, report[0].Err, bus.ErrNoResponders)
}

func TestPrefetchOutlastsTheCallThatStartedIt(t *testing.T) {
	s, g := newSite(t), newGate()
	a := s.put("job", big)
	c := s.open(Config{tap: g.tap})
	reply, err := c.answerFetch(t.Context(), fetchRequest{Key: a.key.String()})
	require.NoError(t, err)
	require.False(t, reply.Ready)
	g.verdict <- nil
	s.await("the file arrives", func() bool { return c.Stats().Files == 1 })
}

func TestWarmReportsANodeThatStops(t *testing.T) {
	s, g := newSite(t), newGate()
	s.put("job", big)
	c := s.open(Config{Name: "w", tap: g.tap})
	go func() {
		<-g.reached
		c.blobs.Bus().Conn().Close()
		g.verdict <- os.ErrClosed
	}()
	report, err := Warm(t.Context(), s.Blobs, "job", WithNodes("w"), WithWait(time.Minute))
	require.NoError(t, err)
	require.ErrorIs(t, report[0].Err, ErrClosed)
}

func TestSecondCacheOnAFolderIsToldWhy(t *testing.T) {
	s := newSite(t)
	a := s.put("job", kib)
	c := s.open(Config{})
	_, err := Open(s.Blobs, Config{Dir: c.index.disk.dir})
	require.ErrorIs(t, err, ErrLocked)
	require.ErrorContains(t, err, "in use by process")

	path, err := Fetch(t.Context(), s.Blobs, Config{Dir: c.index.disk.dir}, a.key)
	require.NoError(t, err)
	s.requireFile(path, a.data)
	require.EqualValues(t, kib, c.Stats().BytesFetched, "the owner did the work")
}

func TestConcurrentFetchesShareAFolder(t *testing.T) {
	s := newSite(t)
	dir := t.TempDir()
	all := []artifact{s.put("job", big), s.put("job", big)}
	var wg sync.WaitGroup
	for i := range 6 {
		blobs := s.client()
		wg.Go(func() {
			path, err := Fetch(t.Context(), blobs, Config{Dir: dir}, all[i%2].key)
			assert.NoError(t, err)
			assert.FileExists(t, path)
		})
	}
	wg.Wait()
	entries, err := ReadDir(dir)
	require.NoError(t, err)
	require.Len(t, entries, 2)
	for _, a := range all {
		s.requireFile(dir+"/"+a.key.String(), a.data)
	}
}
