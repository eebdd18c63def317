package cachenode

import (
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLimitEvictsTheLeastRecentlyUsed(t *testing.T) {
	s := newSite(t)
	c := s.open(Config{MaxBytes: 3 * kib})
	a, b, d, e := s.put("a", kib), s.put("b", kib), s.put("d", kib), s.put("e", kib)
	open := s.get(c, a)
	pathB, pathD := s.use(c, b), s.use(c, d)
	s.use(c, b)
	s.use(c, e)
	require.FileExists(t, open.Path(), "the oldest file is open")
	require.FileExists(t, pathB)
	require.NoDirExists(t, filepath.Dir(pathD))
	require.EqualValues(t, 1, c.Stats().Evictions)

	_, err := c.Get(t.Context(), s.put("f", 3*kib).key)
	require.ErrorIs(t, err, ErrFull)
	require.ErrorContains(t, err, "open files")
	_, err = c.Get(t.Context(), s.put("f", 4*kib).key)
	require.ErrorIs(t, err, ErrFull)
	require.ErrorContains(t, err, "raise the limit")
	require.Equal(t, 3, c.Stats().Files, "a download that cannot fit evicts nothing")
}

func TestRestartKeepsTheOrderOfUseAndAppliesANewLimit(t *testing.T) {
	s := newSite(t)
	c := s.open(Config{})
	all := []artifact{s.put("job", kib), s.put("job", kib), s.put("job", kib)}
	for _, i := range []int{0, 1, 2, 0} {
		s.use(c, all[i])
	}
	require.NoError(t, c.Close())
	c = s.open(Config{Dir: c.index.disk.dir, MaxBytes: 2 * kib})
	require.NoFileExists(t, c.index.disk.path(all[1].key))
	s.use(c, all[0])
	s.use(c, all[2])
	require.Zero(t, c.Stats().BytesFetched)
}

func TestRetentionStartsAtTheLastReference(t *testing.T) {
	s := newSite(t)
	c := s.open(Config{Retention: time.Hour})
	release := c.Retain("retained")
	idle, retained := s.use(c, s.put("job", 10)), s.use(c, s.put("retained", 10))
	open := s.get(c, s.put("job", 11))
	refs := map[string][2]int{}
	for _, e := range c.Entries() {
		refs[e.Path] = [2]int{e.Refs, e.JobRefs}
	}
	require.Equal(t, map[string][2]int{idle: {0, 1}, open.Path(): {1, 1}, retained: {0, 1}}, refs)

	c.index.sweep(time.Now().Add(59 * time.Minute))
	require.FileExists(t, idle)
	c.index.sweep(time.Now().Add(2 * time.Hour))
	require.NoFileExists(t, idle)
	require.FileExists(t, retained)
	require.FileExists(t, open.Path())

	beforeRelease := time.Now()
	release()
	release()
	require.NoError(t, open.Close())
	require.NoError(t, open.Close())
	c.index.sweep(beforeRelease.Add(time.Hour - time.Nanosecond))
	require.Len(t, c.Entries(), 2)
	c.index.sweep(time.Now().Add(time.Hour))
	s.awaitEmpty(c)
	require.Empty(t, c.index.jobs)
}

func TestNodeSweepsByItself(t *testing.T) {
	s := newSite(t)
	c := s.open(Config{Retention: 20 * time.Millisecond})
	s.use(c, s.put("job", 10))
	s.awaitEmpty(c)
}

func TestAbandonedDownloadGoesAfterTheRetention(t *testing.T) {
	s, g := newSite(t), newGate()
	c := s.open(Config{tap: g.tap})
	s.interrupt(c, g, s.put("job", big))
	c.index.sweep(time.Now().Add(defaultRetention))
	s.awaitEmpty(c)
}

func TestFullDisk(t *testing.T) {
	s := newSite(t)
	var failures atomic.Int32
	c := s.open(Config{tap: func(w io.Writer) io.Writer {
		return writerFunc(func(p []byte) (int, error) {
			if failures.Add(-1) < 0 {
				return w.Write(p)
			}
			n, _ := w.Write(p[:len(p)/2])
			return n, &fs.PathError{Op: "write", Path: "partial", Err: syscall.ENOSPC}
		})
	}})
	kept, wanted := s.put("job", 2*big), s.put("job", big)
	open := s.get(c, kept)
	before := contents(t, c.index.disk.dir)

	failures.Store(1)
	_, err := c.Get(t.Context(), wanted.key)
	require.ErrorIs(t, err, ErrFull)
	require.ErrorContains(t, err, "the disk of "+c.index.disk.dir)
	require.Equal(t, before, contents(t, c.index.disk.dir))
	require.EqualValues(t, 2*big, c.Stats().Bytes)
	s.use(c, kept)

	require.NoError(t, open.Close())
	failures.Store(1)
	s.use(c, wanted)
	require.NoFileExists(t, open.Path(), "a file that is not open makes room")
}

func TestForeignFilesAreNeverHarmed(t *testing.T) {
	s, g := newSite(t), newGate()
	dir := t.TempDir()
	mine, theirs, blocked, late := s.put("job", 10), s.put("job", 11), s.put("job", 12), s.put("job", big)
	inEmptyFolder := s.put("empty", 13)
	foreign := map[string][]byte{
		"notes.txt": []byte("mine"), "lock": nil, "job/data.tmp": []byte("x"), "other/artifact-00": []byte("y"),
		theirs.key.String(): theirs.data, blocked.key.String(): []byte("not the blob"),
	}
	write := func(name string) {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), foreign[name], 0o644))
	}
	for name := range foreign {
		write(name)
	}
	require.NoError(t, os.Mkdir(filepath.Join(dir, "empty"), 0o755))
	want := append(contents(t, dir), late.key.String())

	c := s.open(Config{Dir: dir, tap: g.tap})
	s.interrupt(c, g, late)
	foreign[late.key.String()] = []byte("came during the download")
	write(late.key.String())
	for _, a := range []artifact{mine, theirs, inEmptyFolder} {
		s.use(c, a)
	}
	_, err := c.Get(t.Context(), blocked.key)
	require.ErrorContains(t, err, "in the way")
	require.NoError(t, c.Close())

	c = s.open(Config{Dir: dir})
	s.await("the resumed download has met the foreign file", func() bool {
		return !slices.ContainsFunc(c.Entries(), func(e Entry) bool { return e.Refs > 0 })
	})
	require.NoError(t, s.Blobs.FinishJob(t.Context(), "job"))
	s.forceDelete(inEmptyFolder.key)
	s.await("the cache is empty", func() bool { return len(c.Entries()) == 0 })
	require.ElementsMatch(t, want, contents(t, dir))
	for name, data := range foreign {
		s.requireFile(filepath.Join(dir, name), data)
	}
}

// Callers, evictions and invalidations race on a few keys.
func TestOpenFileIsAlwaysWhole(t *testing.T) {
	s := newSite(t)
	const callers, size = 4, 2 * kib
	var all []artifact
	for range 8 {
		all = append(all, s.put("job", size))
	}
	c := s.open(Config{MaxBytes: (callers + 1) * size, Retention: 20 * time.Millisecond})
	var wg sync.WaitGroup
	for seed := range uint64(callers) {
		wg.Go(func() {
			random := rand.New(rand.NewPCG(seed, 1))
			for range 40 {
				a := all[random.IntN(len(all))]
				f, err := c.Get(t.Context(), a.key)
				if !assert.NoError(t, err) {
					return
				}
				if random.IntN(4) == 0 {
					c.index.invalidate(all[random.IntN(len(all))].key)
				}
				got, err := os.ReadFile(f.Path())
				assert.NoError(t, err)
				assert.True(t, slices.Equal(a.data, got))
				assert.LessOrEqual(t, c.Stats().Bytes, c.cfg.MaxBytes)
				assert.NoError(t, f.Close())
			}
		})
	}
	wg.Wait()
	s.awaitEmpty(c)
	for _, a := range all {
		s.await("no hold is left", func() bool { return !s.heldByCache(a.key) })
	}
}
