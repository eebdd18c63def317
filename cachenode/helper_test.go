package cachenode

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/bus/embedded"
	"github.com/blobbus/blobbus/objectstore"
	"github.com/blobbus/blobbus/objectstore/blobtest"
)

const (
	kib = 1 << 10
	// The tests' NATS carries 64 KiB a message, so a big blob has several chunks.
	big = 400 * kib
)

// site is an installation to run caches against.
type site struct {
	*blobtest.Installation
	t *testing.T
}

func newSite(t *testing.T) site {
	t.Parallel()
	return site{blobtest.Start(t, blobtest.WithNATS(embedded.Config{MaxPayload: 64 * kib})), t}
}

// artifact is a stored blob with its bytes.
type artifact struct {
	key  objectstore.Key
	data []byte
}

func (s site) put(job string, size int, opts ...objectstore.PutOption) artifact {
	s.t.Helper()
	data := make([]byte, size)
	_, _ = rand.Read(data)
	info, err := s.Blobs.PutBytes(s.t.Context(), job, data, opts...)
	require.NoError(s.t, err)
	return artifact{info.Key, data}
}

// client has a connection of its own.
func (s site) client(opts ...nats.Option) *objectstore.Client {
	s.t.Helper()
	blobs, err := objectstore.New(s.Connect(opts...))
	require.NoError(s.t, err)
	return blobs
}

func (s site) open(cfg Config, opts ...nats.Option) *Cache {
	s.t.Helper()
	if cfg.Dir == "" {
		cfg.Dir = s.t.TempDir()
	}
	c, err := Open(s.client(opts...), cfg)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { require.NoError(s.t, c.Close()) })
	return c
}

// get returns the open file, having checked its bytes.
func (s site) get(c *Cache, a artifact) *File {
	s.t.Helper()
	f, err := c.Get(s.t.Context(), a.key)
	require.NoError(s.t, err)
	s.requireFile(f.Path(), a.data)
	return f
}

// use gets and closes the file, and returns its path.
func (s site) use(c *Cache, a artifact) string {
	s.t.Helper()
	f := s.get(c, a)
	require.NoError(s.t, f.Close())
	return f.Path()
}

func (s site) requireFile(path string, want []byte) {
	s.t.Helper()
	got, err := os.ReadFile(path)
	require.NoError(s.t, err)
	require.True(s.t, slices.Equal(want, got), "%s has the wrong bytes", path)
}

func (s site) await(what string, condition func() bool) {
	s.t.Helper()
	require.Eventually(s.t, condition, 60*time.Second, 5*time.Millisecond, what)
}

func (s site) awaitEmpty(c *Cache) {
	s.t.Helper()
	s.await("the cache is empty", func() bool { return len(c.Entries()) == 0 })
	require.Empty(s.t, contents(s.t, c.index.disk.dir))
	require.Zero(s.t, c.Stats().Bytes)
}

// heldByCache reports whether some cache node holds the blob.
func (s site) heldByCache(key objectstore.Key) bool {
	info, err := s.Blobs.Stat(s.t.Context(), key)
	return err == nil && slices.ContainsFunc(info.Holds, func(h objectstore.Hold) bool {
		return strings.HasPrefix(h.Name, holdPrefix)
	})
}

func (s site) forceDelete(key objectstore.Key) {
	s.t.Helper()
	require.NoError(s.t, s.Blobs.Delete(s.t.Context(), key, objectstore.Force()))
}

// contents lists a cache's folder, apart from what an empty cache has.
func contents(t *testing.T, dir string) (names []string) {
	t.Helper()
	permanent := []string{".", ownFolder, namesFolder}
	for _, name := range []string{"format.json", "lock", recordsFolder, partialFolder, markersFolder, treesFolder, sharedFolder} {
		permanent = append(permanent, ownFolder+"/"+name)
	}
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, _ fs.DirEntry, err error) error {
		if !slices.Contains(permanent, name) {
			names = append(names, name)
		}
		return err
	}))
	return names
}

func partials(t *testing.T, dir string) []string {
	t.Helper()
	names, err := filepath.Glob(filepath.Join(dir, ownFolder, partialFolder, "*"))
	require.NoError(t, err)
	return names
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// gate stops a download once, after some of its bytes are on disk.
type gate struct {
	reached chan struct{}
	verdict chan error // what the stopped write returns
	once    sync.Once
}

func newGate() *gate { return &gate{reached: make(chan struct{}), verdict: make(chan error, 1)} }

func (g *gate) tap(w io.Writer) io.Writer {
	return writerFunc(func(p []byte) (n int, err error) {
		if n, err = w.Write(p); err == nil {
			g.once.Do(func() {
				close(g.reached)
				err = <-g.verdict
			})
		}
		return n, err
	})
}

type outcome struct {
	file *File
	err  error
}

func getAsync(ctx context.Context, c *Cache, key objectstore.Key) <-chan outcome {
	result := make(chan outcome, 1)
	go func() {
		f, err := c.Get(ctx, key)
		result <- outcome{f, err}
	}()
	return result
}

// interrupt leaves a download unfinished, in a cache that was opened with g.tap.
func (s site) interrupt(c *Cache, g *gate, a artifact) {
	s.t.Helper()
	ctx, cancel := context.WithCancel(s.t.Context())
	result := getAsync(ctx, c, a.key)
	<-g.reached
	cancel()
	require.ErrorIs(s.t, (<-result).err, context.Canceled)
	g.verdict <- context.Canceled
	s.await("the download has stopped", func() bool { return c.Entries()[0].Refs == 0 })
	require.Len(s.t, partials(s.t, c.index.disk.dir), 1)
	require.NoFileExists(s.t, c.index.disk.path(a.key))
}

// cable is a connection's dialer that can be unplugged.
type cable struct {
	cut  atomic.Bool
	conn atomic.Pointer[net.Conn]
}

func (c *cable) Dial(network, address string) (net.Conn, error) {
	if c.cut.Load() {
		return nil, errors.New("unplugged")
	}
	conn, err := net.Dial(network, address)
	if err == nil {
		c.conn.Store(&conn)
	}
	return conn, err
}

func (s site) unplug(c *Cache, wire *cable) {
	wire.cut.Store(true)
	_ = (*wire.conn.Load()).Close()
	s.await("the node is cut off", func() bool { return !c.blobs.Bus().Conn().IsConnected() })
}
