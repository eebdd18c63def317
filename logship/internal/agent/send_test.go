package agent

import (
	"context"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/logship/internal/files"
	"github.com/blobbus/blobbus/logship/internal/wire"
	"github.com/blobbus/blobbus/objectstore"
	"github.com/blobbus/blobbus/objectstore/blobtest"
	"github.com/blobbus/blobbus/objectstore/server"
)

// A site is an installation, and an agent that serves app.log in small segments.
type site struct {
	*blobtest.Installation
	*Agent
	t    *testing.T
	path string
}

func newSite(t *testing.T, cfg Config, content string, opts ...blobtest.Option) *site {
	t.Parallel()
	s := &site{Installation: blobtest.Start(t, opts...), t: t, path: filepath.Join(t.TempDir(), "app.log")}
	require.NoError(t, os.WriteFile(s.path, []byte(content), 0o600))
	var err error
	cfg.Logs, err = files.NewFolders(files.Config{Dirs: []string{filepath.Dir(s.path)}})
	require.NoError(t, err)
	cfg.Name, cfg.Heartbeat, cfg.MaxUploads, cfg.MaxViewers, cfg.Logger = "w", time.Second, 2, 8, slog.New(slog.DiscardHandler)
	s.Agent, err = Start(t.Context(), s.Blobs, cfg)
	require.NoError(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func (s *site) transfers() (infos []objectstore.Info) {
	for info, err := range s.Blobs.List(s.t.Context(), objectstore.InJob(transferJob)) {
		assert.NoError(s.t, err)
		infos = append(infos, info)
	}
	return infos
}

func (s *site) awaitNoTransfers() {
	require.Eventually(s.t, func() bool { return len(s.transfers()) == 0 }, uploadTTL*3/4, 10*time.Millisecond)
}

type sinkFunc func(wire.Result)

func (f sinkFunc) Emit(r wire.Result) error { f(r); return nil }
func (sinkFunc) Pause(time.Duration) error  { return nil }

func TestFailedDownloadKeepsItsSegmentUntilTheViewerAsksAgain(t *testing.T) {
	s := newSite(t, Config{SegmentSize: 1024}, strings.Repeat("line\n", 1000))
	var sharedAtEachAsk []int
	err := sendFile(t.Context(), s.cfg.Logs, s.uploads, &wire.Query{Op: wire.OpDownload}, sinkFunc(func(r wire.Result) {
		if r.Segment != "" {
			require.NoError(t, os.Truncate(s.path, 0))
		}
		s.uploads.mu.Lock()
		defer s.uploads.mu.Unlock()
		sharedAtEachAsk = append(sharedAtEachAsk, len(s.uploads.byKey))
	}))
	require.ErrorIs(t, err, objectstore.ErrChanged)
	require.Equal(t, []int{0, 1, 1}, sharedAtEachAsk)
	s.awaitNoTransfers()
}

func TestDownloadWaitsForTheRoomThatItsOwnSegmentsTake(t *testing.T) {
	s := newSite(t, Config{SegmentSize: minSegmentSize}, strings.Repeat("x", 2*minSegmentSize), blobtest.WithServer(server.Config{JobQuota: minSegmentSize}))

	// A hold of the test's stands for a release that is slow to take effect.
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	var first objectstore.Key
	segments, refusals := 0, 0
	require.NoError(t, sendFile(ctx, s.cfg.Logs, s.uploads, &wire.Query{Op: wire.OpDownload}, sinkFunc(func(r wire.Result) {
		switch {
		case r.Segment != "" && segments == 0:
			segments, first = 1, s.transfers()[0].Key
			_, err := s.Blobs.Hold(ctx, first, "slow")
			require.NoError(t, err)
		case r.Segment != "":
			segments++
			leave()
		case r.Section == nil:
			if refusals++; refusals == 3 {
				require.NoError(t, s.Blobs.Release(ctx, first, "slow"))
			}
		}
	})))
	require.Equal(t, 2, segments)
}

type gatedReader struct {
	reading *atomic.Int32
	gate    chan struct{}
}

func (r gatedReader) Read([]byte) (int, error) {
	r.reading.Add(1)
	<-r.gate
	return 0, io.EOF
}

func TestUploadsAreBounded(t *testing.T) {
	s := newSite(t, Config{}, "")
	r := gatedReader{new(atomic.Int32), make(chan struct{})}
	var puts sync.WaitGroup
	for _, key := range []string{"a", "b"} {
		puts.Go(func() {
			up, err := s.uploads.share(t.Context(), key, key, r)
			assert.NoError(t, err)
			s.uploads.drop(up, 0)
		})
	}
	require.Eventually(t, func() bool { return r.reading.Load() == 2 }, time.Minute, 10*time.Millisecond)
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	_, err := s.uploads.share(ctx, "c", "c", strings.NewReader("third"))
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	close(r.gate)
	puts.Wait()
	s.awaitNoTransfers()
}
