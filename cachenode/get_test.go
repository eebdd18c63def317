package cachenode

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/objectstore"
)

func TestGetPlacesTheFileUnderJobAndBlob(t *testing.T) {
	s := newSite(t)
	dir := t.TempDir()
	c := s.open(Config{Dir: dir})
	for _, size := range []int{0, 1, 2 << 20} {
		a := s.put("job-7", size)
		f := s.get(c, a)
		require.Equal(t, filepath.Join(dir, "job-7", a.key.Name()), f.Path())
		require.EqualValues(t, size, f.Size())
		s.use(c, a)
	}
	stats := c.Stats()
	require.Equal(t, Stats{
		Name: stats.Name, ID: stats.ID, Dir: dir, Files: 3, Open: 3, Bytes: 2<<20 + 1, MaxBytes: defaultMaxBytes,
		Hits: 3, Misses: 3, BytesFetched: 2<<20 + 1,
	}, stats)
}

func TestAnyJobNameStaysInsideTheFolder(t *testing.T) {
	s := newSite(t)
	c := s.open(Config{})
	long := strings.Repeat("é", 99)
	folders := map[string]bool{}
	jobs := []string{"..", "../../x", "/etc", ownFolder, "a b*>", "Job", "job", "con", long + "a", long + "b"}
	for _, job := range jobs {
		folder := filepath.Dir(s.use(c, s.put(job, 10)))
		require.Equal(t, c.index.disk.dir, filepath.Dir(folder), job)
		require.NotEqual(t, ownFolder, filepath.Base(folder))
		folders[folder] = true
	}
	require.Len(t, folders, len(jobs))
}

func TestJobFoldersDifferWhereCaseIsFolded(t *testing.T) {
	folder := func(job string) string {
		key, err := objectstore.ParseKey(job + "/artifact-" + strings.Repeat("0", 64))
		require.NoError(t, err)
		return strings.ToLower(jobFolder(key, "darwin"))
	}
	require.Equal(t, "job", folder("job"))
	require.NotEqual(t, folder("job"), folder("Job"))
	require.NotEqual(t, folder("JOB"), folder("Job"))
}

func TestConcurrentGetsMoveTheBytesOnce(t *testing.T) {
	s := newSite(t)
	a := s.put("job", 4*big)
	c := s.open(Config{})
	var results []<-chan outcome
	for range 100 {
		results = append(results, getAsync(t.Context(), c, a.key))
	}
	for _, result := range results {
		r := <-result
		require.NoError(t, r.err)
		require.EqualValues(t, len(a.data), r.file.Size())
	}
	received := c.blobs.Bus().Conn().Stats().InBytes
	require.InDelta(t, len(a.data), received, float64(len(a.data))/20)
	s.requireFile(c.index.disk.path(a.key), a.data)
	require.Equal(t, 100, c.Entries()[0].Refs)
}

func TestOneCallersCancellationSparesTheRest(t *testing.T) {
	s, g := newSite(t), newGate()
	a := s.put("job", big)
	c := s.open(Config{tap: g.tap})
	ctx, cancel := context.WithCancel(t.Context())
	first := getAsync(ctx, c, a.key)
	<-g.reached
	second := getAsync(t.Context(), c, a.key)
	s.await("both wait", func() bool {
		c.index.mu.Lock()
		defer c.index.mu.Unlock()
		return c.index.entries[a.key].flight.callers == 2
	})
	cancel()
	require.ErrorIs(t, (<-first).err, context.Canceled)
	require.NoFileExists(t, c.index.disk.path(a.key))
	g.verdict <- nil
	r := <-second
	require.NoError(t, r.err)
	s.requireFile(r.file.Path(), a.data)
	require.EqualValues(t, big, c.Stats().BytesFetched)
}

func TestCallerWhoJoinsAnAbandonedDownloadGetsTheFile(t *testing.T) {
	s, g := newSite(t), newGate()
	a := s.put("job", big)
	c := s.open(Config{tap: g.tap})
	ctx, cancel := context.WithCancel(t.Context())
	first := getAsync(ctx, c, a.key)
	<-g.reached
	cancel()
	<-first
	late := getAsync(t.Context(), c, a.key)
	s.await("the late caller waits", func() bool { return c.Entries()[0].Refs == 2 })
	g.verdict <- context.Canceled
	require.NoError(t, (<-late).err)
}

func TestInterruptedDownloadResumes(t *testing.T) {
	t.Run("at the next Get", func(t *testing.T) {
		s, g := newSite(t), newGate()
		a := s.put("job", big)
		c := s.open(Config{tap: g.tap})
		s.interrupt(c, g, a)
		s.use(c, a)
		require.EqualValues(t, big, c.Stats().BytesFetched)
		require.Empty(t, partials(t, c.index.disk.dir))
	})
	t.Run("by itself after a restart", func(t *testing.T) {
		s, g := newSite(t), newGate()
		a := s.put("job", big)
		c := s.open(Config{tap: g.tap})
		s.interrupt(c, g, a)
		require.NoError(t, c.Close())
		again := s.open(Config{Dir: c.index.disk.dir})
		s.await("the file is there", func() bool { return again.Stats().Files == 1 })
		s.use(again, a)
		require.EqualValues(t, big, c.Stats().BytesFetched+again.Stats().BytesFetched)
	})
	t.Run("within the Get after a passing failure", func(t *testing.T) {
		s, g, wire := newSite(t), newGate(), new(cable)
		a := s.put("job", big)
		c := s.open(Config{tap: g.tap}, nats.SetCustomDialer(wire))
		result := getAsync(t.Context(), c, a.key)
		<-g.reached
		s.unplug(c, wire)
		g.verdict <- objectstore.ErrUnavailable
		wire.cut.Store(false)
		r := <-result
		require.NoError(t, r.err)
		s.requireFile(r.file.Path(), a.data)
		require.EqualValues(t, big, c.Stats().BytesFetched)
	})
	t.Run("from the start if its first part was altered", func(t *testing.T) {
		s, g := newSite(t), newGate()
		a := s.put("job", big)
		c := s.open(Config{tap: g.tap})
		s.interrupt(c, g, a)
		flipByte(t, c.index.disk.partial(a.key))
		s.use(c, a)
		require.EqualValues(t, 1, c.Stats().ChecksumFailures)
	})
}

func TestMissFallsBackToTheHATier(t *testing.T) {
	s := newSite(t)
	a := s.put("job", big)
	info, err := s.Blobs.Stat(t.Context(), a.key)
	require.NoError(t, err)
	js, err := jetstream.New(s.Conn)
	require.NoError(t, err)
	purged := 0
	for _, stored := range info.Copies {
		if stored.Tier == objectstore.LocalTier {
			stream, err := js.Stream(t.Context(), "OBJ_"+stored.Bucket)
			require.NoError(t, err)
			require.NoError(t, stream.Purge(t.Context(), jetstream.WithPurgeSubject("$O."+stored.Bucket+".C."+stored.Upload)))
			purged++
		}
	}
	require.Equal(t, 1, purged)
	s.use(s.open(Config{}), a)
}

func flipByte(t *testing.T, path string) {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	data[len(data)/2] ^= 1
	require.NoError(t, os.Chmod(path, 0o644))
	require.NoError(t, os.WriteFile(path, data, 0o644))
}

func TestDamagedCopyIsFetchedAgain(t *testing.T) {
	s := newSite(t)
	damages := map[string]func(path string){
		"altered": func(path string) { flipByte(t, path) },
		"deleted": func(path string) { require.NoError(t, os.Remove(path)) },
		"truncated": func(path string) {
			require.NoError(t, os.Chmod(path, 0o644))
			require.NoError(t, os.Truncate(path, 10))
		},
		"job folder deleted": func(path string) { require.NoError(t, os.RemoveAll(filepath.Dir(path))) },
	}
	for name, damage := range damages {
		a := s.put("job", 10*kib)
		c := s.open(Config{})
		held := s.get(c, a)
		damage(held.Path())
		s.use(c, a)
		require.EqualValues(t, 2, c.Stats().Misses, name)
		require.EqualValues(t, 10*kib, c.Stats().Bytes, name)

		require.NoError(t, c.Close())
		damage(held.Path())
		c = s.open(Config{Dir: c.index.disk.dir})
		s.use(c, a)
		require.EqualValues(t, 1, c.Stats().Misses, "%s while stopped", name)
	}
}

func TestVerifyAlwaysFindsWhatAStatCannot(t *testing.T) {
	s := newSite(t)
	a := s.put("job", 10*kib)
	c := s.open(Config{VerifyAlways: true})
	path := s.use(c, a)
	s.use(c, a)
	flipByte(t, path)
	// As when the disk itself changes a bit.
	unchanged, err := stampOf(path)
	require.NoError(t, err)
	c.index.mu.Lock()
	c.index.entries[a.key].stamp = unchanged
	c.index.mu.Unlock()
	s.use(c, a)
	stats := c.Stats()
	require.Equal(t, [3]int64{1, 2, 1}, [3]int64{stats.Hits, stats.Misses, stats.ChecksumFailures})
}

func TestTouchedCopyIsCheckedAndKept(t *testing.T) {
	s := newSite(t)
	a := s.put("job", 10*kib)
	c := s.open(Config{})
	require.NoError(t, os.Chtimes(s.use(c, a), time.Now(), time.Now()))
	s.use(c, a)
	require.EqualValues(t, 10*kib, c.Stats().BytesFetched)
}

func TestFailedGetLeavesNothing(t *testing.T) {
	s := newSite(t)
	c := s.open(Config{})
	gone := s.put("job", 10)
	s.forceDelete(gone.key)
	_, err := c.Get(t.Context(), gone.key)
	require.ErrorIs(t, err, objectstore.ErrNotFound)
	for _, key := range []objectstore.Key{{}, s.put("job", 10, objectstore.WithKind(objectstore.Message)).key} {
		_, err = c.Get(t.Context(), key)
		require.ErrorIs(t, err, objectstore.ErrInvalid)
	}
	a := s.put("job", 10)
	s.StopServer()
	_, err = c.Get(t.Context(), a.key)
	require.ErrorIs(t, err, objectstore.ErrNoServer)
	s.StartServer()
	s.awaitEmpty(c)
}

func TestCloseEndsWaitingGets(t *testing.T) {
	s, g := newSite(t), newGate()
	a := s.put("job", big)
	c := s.open(Config{tap: g.tap})
	result := getAsync(t.Context(), c, a.key)
	<-g.reached
	go func() {
		<-c.ctx.Done()
		g.verdict <- context.Canceled
	}()
	require.NoError(t, c.Close())
	require.ErrorIs(t, (<-result).err, ErrClosed)
	_, err := c.Get(t.Context(), a.key)
	require.ErrorIs(t, err, ErrClosed)
	require.False(t, s.heldByCache(a.key))
}
