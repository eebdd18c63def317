package logship

import (
	"context"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/objectstore"
	"github.com/blobbus/blobbus/objectstore/blobtest"
	"github.com/blobbus/blobbus/objectstore/server"
)

// startSmall starts a worker whose downloads travel in segments of 1 KiB.
func (s *site) startSmall(cfg Config) (*worker, string) {
	s.segmentSize = 1 << 10
	w := s.start(cfg)
	content := joined(numbered(1, 1000))
	w.write("app.log", content)
	return w, content
}

func (s *site) openAndRead(ctx context.Context, n int) (*Download, string) {
	d, err := s.Open(ctx, "w", "app.log")
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = d.Close() })
	front := make([]byte, n)
	_, err = io.ReadFull(d, front)
	require.NoError(s.t, err)
	return d, string(front)
}

func TestRanges(t *testing.T) {
	s := newSite(t)
	_, content := s.startSmall(Config{Name: "w"})
	s.requireDownload(content, "w", "")
	s.requireDownload(content[1000:4000], "w", "", WithRange(1000, 3000))
	s.requireDownload(content[8000:], "w", "", WithRange(8000, 1<<62))
	s.requireDownload(content[len(content)-10:], "w", "", WithRange(-10, -1))
	s.requireDownload(content, "w", "", WithRange(-1<<63, -1))
	s.requireDownload("", "w", "", WithRange(1<<40, 5))
	s.awaitNoTransfers()
}

func TestViewersOfAnUnchangedFileShareOneUpload(t *testing.T) {
	s := newSite(t)
	w := s.start(Config{Name: "w"})
	content := joined(numbered(1, 1000))
	w.write("app.log", content)

	first, _ := s.openAndRead(t.Context(), 1)
	var others sync.WaitGroup
	for range 5 {
		others.Go(func() {
			got, err := s.download("w", "app.log")
			assert.NoError(t, err)
			assert.Equal(t, content, got)
		})
	}
	others.Wait()
	transfers := s.transfers()
	require.Len(t, transfers, 1)
	require.Equal(t, objectstore.Log, transfers[0].Key.Kind())

	w.write("app.log", "more\n")
	s.requireDownload(content+"more\n", "w", "app.log")
	require.NoError(t, first.Close())
	s.awaitNoTransfers()
}

func TestGrowingOrRenamedFileGivesItsPrefix(t *testing.T) {
	s := newSite(t)
	w, content := s.startSmall(Config{Name: "w"})
	d, front := s.openAndRead(t.Context(), 10)
	w.write("app.log", "later\n")
	require.NoError(t, os.Rename(filepath.Join(w.dir, "app.log"), filepath.Join(w.dir, "app.log.1")))
	w.write("app.log", "another file\n")
	rest, err := io.ReadAll(d)
	require.NoError(t, err)
	require.Equal(t, content, front+string(rest))
	require.EqualValues(t, len(content), d.Size())
}

func TestTruncationFailsADownloadAndMixesNothing(t *testing.T) {
	s := newSite(t)
	w, content := s.startSmall(Config{Name: "w"})
	d, front := s.openAndRead(t.Context(), 10)
	require.NoError(t, os.WriteFile(filepath.Join(w.dir, "app.log"), []byte(strings.Repeat("new\n", len(content))), 0o600))
	rest, err := io.ReadAll(d)
	require.ErrorIs(t, err, objectstore.ErrChanged)
	require.True(t, strings.HasPrefix(content, front+string(rest)))
}

func TestViewerThatLeavesLeaksNothing(t *testing.T) {
	s := newSite(t)
	w, _ := s.startSmall(Config{Name: "w", Retention: 600 * time.Millisecond})

	ctx, cancel := context.WithCancel(t.Context())
	s.openAndRead(ctx, 2000)
	require.NotEmpty(t, s.transfers())
	cancel()
	w.awaitViewers(0)
	s.awaitNoTransfers()

	// This one vanishes without a word, in the middle of a download and a follow.
	conn := s.Connect()
	blobs, err := objectstore.New(conn)
	require.NoError(t, err)
	vanishing := &site{Client: NewClient(blobs, WithTimeout(1500*time.Millisecond)), t: t}
	vanishing.openAndRead(t.Context(), 2<<10)
	vanishing.watch("w", "").batch()
	w.awaitViewers(2)
	conn.Close()
	w.awaitViewers(0)
	s.awaitNoTransfers()

	d, _ := s.openAndRead(t.Context(), 2000)
	require.NoError(t, w.Close())
	_, err = io.ReadAll(d)
	require.ErrorIs(t, err, ErrGone)
	require.NoError(t, d.Close())
	s.WaitEmpty()
}

func TestFileLargerThanTheStoreIsDownloaded(t *testing.T) {
	s := newSite(t, blobtest.WithServer(server.Config{JobQuota: 1 << 20}))
	content := make([]byte, 3<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	s.start(Config{Name: "w"}).write("app.log", string(content))
	s.requireDownload(string(content), "w", "app.log")
	s.awaitNoTransfers()
}

func TestDownloadFailsIfTheStoreHasNoRoomForAnySegment(t *testing.T) {
	s := newSite(t, blobtest.WithServer(server.Config{JobQuota: 32 << 10}))
	s.start(Config{Name: "w"}).write("app.log", strings.Repeat("x", 64<<10))
	_, err := s.download("w", "app.log")
	require.ErrorIs(t, err, objectstore.ErrFull)
}
