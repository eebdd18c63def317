package logship

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/logship/internal/agent"
	"github.com/blobbus/blobbus/logship/internal/wire"
	"github.com/blobbus/blobbus/objectstore"
	"github.com/blobbus/blobbus/objectstore/blobtest"
)

const (
	patience = time.Minute
	tick     = 10 * time.Millisecond
)

// A site is an installation with a viewer.
type site struct {
	*blobtest.Installation
	*Client
	t           *testing.T
	segmentSize int64 // of the workers that start from now on
}

func newSite(t *testing.T, opts ...blobtest.Option) *site {
	t.Parallel()
	in := blobtest.Start(t, opts...)
	return &site{Installation: in, Client: NewClient(in.Blobs, WithTimeout(20*time.Second)), t: t}
}

// A worker has a folder and a connection of its own.
type worker struct {
	*agent.Agent
	t    *testing.T
	dir  string
	conn *nats.Conn
}

func (s *site) start(cfg Config, opts ...nats.Option) *worker {
	w := &worker{t: s.t, conn: s.Connect(opts...)}
	if cfg.Dirs == nil {
		cfg.Dirs = []string{s.t.TempDir()}
	}
	w.dir = cfg.Dirs[0]
	blobs, err := objectstore.New(w.conn)
	require.NoError(s.t, err)
	settings, err := cfg.forAgent()
	require.NoError(s.t, err)
	settings.SegmentSize = s.segmentSize
	w.Agent, err = agent.Start(s.t.Context(), blobs, settings)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = w.Close() })
	return w
}

func (w *worker) write(name, content string) {
	path := filepath.Join(w.dir, name)
	require.NoError(w.t, os.MkdirAll(filepath.Dir(path), 0o700))
	file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	require.NoError(w.t, err)
	_, err = file.WriteString(content)
	require.NoError(w.t, err)
	require.NoError(w.t, file.Close())
}

// await polls on the test's goroutine, so that done may fail the test.
func await(t *testing.T, limit time.Duration, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(limit); !done(); time.Sleep(tick) {
		require.True(t, time.Now().Before(deadline), "still waiting after %s", limit)
	}
}

func (w *worker) awaitViewers(n int) {
	w.t.Helper()
	await(w.t, patience, func() bool { return w.Viewers() == n })
}

// freeze replaces the worker with subscriptions that nobody reads.
func (s *site) freeze(w *worker) {
	s.kill(w)
	conn := s.Connect()
	for _, subject := range []string{s.client.Subject(wire.NameOf(w.Address())), s.client.Subject(w.Address()), wire.HelloSubject(s.Blobs.Bus(), w.Address())} {
		_, err := conn.SubscribeSync(subject)
		require.NoError(s.t, err)
	}
	require.NoError(s.t, conn.Flush())
}

// kill cuts the worker off with no chance to say or save anything.
func (s *site) kill(w *worker) {
	w.conn.Close()
	await(s.t, patience, func() bool {
		_, err := s.Conn.Request(wire.HelloSubject(s.Blobs.Bus(), w.Address()), nil, time.Second)
		return err == nats.ErrNoResponders //nolint:errorlint // nats.go does not wrap it
	})
}

func (s *site) download(worker, file string, opts ...ReadOption) (string, error) {
	d, err := s.Open(s.t.Context(), worker, file, opts...)
	if err != nil {
		return "", err
	}
	defer d.Close()
	var data strings.Builder
	_, err = io.Copy(&data, d)
	return data.String(), err
}

func (s *site) requireDownload(want, worker, file string, opts ...ReadOption) {
	s.t.Helper()
	got, err := s.download(worker, file, opts...)
	require.NoError(s.t, err)
	require.True(s.t, want == got, "%s: got %d bytes, %.80q; want %d bytes, %.80q", file, len(got), got, len(want), want)
}

func (s *site) transfers() (infos []objectstore.Info) {
	for info, err := range s.Blobs.List(s.t.Context(), objectstore.InJob("logs")) {
		require.NoError(s.t, err)
		infos = append(infos, info)
	}
	return infos
}

// awaitNoTransfers gives up before an upload that nobody released would expire.
func (s *site) awaitNoTransfers() {
	s.t.Helper()
	await(s.t, 45*time.Second, func() bool { return len(s.transfers()) == 0 })
}

func (s *site) listing() (lines []string) {
	workers, err := s.Workers(s.t.Context())
	require.NoError(s.t, err)
	for _, w := range workers {
		lines = append(lines, w.ID+" "+string(w.State))
	}
	return lines
}

func numbered(from, to int) (lines []string) {
	for i := from; i <= to; i++ {
		lines = append(lines, fmt.Sprint("line ", i))
	}
	return lines
}

func joined(lines []string) string { return strings.Join(lines, "\n") + "\n" }

func textOf(lines []Line) (texts []string) {
	for _, line := range lines {
		texts = append(texts, line.Text)
	}
	return texts
}

func collect(t *testing.T, batches iter.Seq2[Batch, error]) (lines []Line) {
	t.Helper()
	for batch, err := range batches {
		require.NoError(t, err)
		lines = append(lines, batch.Lines...)
	}
	return lines
}

func firstError(batches iter.Seq2[Batch, error]) error {
	for _, err := range batches {
		if err != nil {
			return err
		}
	}
	return nil
}

// A viewer pulls from a follow.
type viewer struct {
	t       *testing.T
	next    func() (Batch, error, bool)
	leave   func()
	cursor  string
	notices []Notice
}

func (s *site) watch(worker, file string, opts ...ReadOption) *viewer {
	ctx, cancel := context.WithTimeout(s.t.Context(), patience)
	v := &viewer{t: s.t}
	v.next, v.leave = iter.Pull2(s.Follow(ctx, worker, file, opts...))
	s.t.Cleanup(func() { cancel(); v.leave() })
	return v
}

// batch returns the next batch, passing over a worker's troubles.
func (v *viewer) batch() Batch {
	v.t.Helper()
	for {
		batch, err, ok := v.next()
		require.True(v.t, ok, "the follow has ended")
		if err != nil {
			require.NotEmpty(v.t, batch.Worker, "the follow has failed: %v", err)
			continue
		}
		if v.cursor = batch.Cursor; batch.Notice != "" {
			v.notices = append(v.notices, batch.Notice)
		}
		return batch
	}
}

func (v *viewer) lines(n int) (lines []string) {
	v.t.Helper()
	for len(lines) < n {
		lines = append(lines, textOf(v.batch().Lines)...)
	}
	return lines
}

// hasSaved reports whether the store has last words with all of these texts.
func (s *site) hasSaved(texts ...string) bool {
	for info, err := range s.Blobs.List(s.t.Context(), objectstore.InJob(wire.PresenceJob)) {
		require.NoError(s.t, err)
		data, _ := s.Blobs.Get(s.t.Context(), info.Key) // It may have been replaced just now.
		if !slices.ContainsFunc(texts, func(text string) bool { return !bytes.Contains(data, []byte(text)) }) {
			return true
		}
	}
	return false
}

func (w *worker) rename(from, to string) {
	require.NoError(w.t, os.Rename(filepath.Join(w.dir, from), filepath.Join(w.dir, to)))
}

// An answer is all that a read yielded.
type answer struct {
	lines   []Line
	skipped []string // as "worker/file"
	cursor  string
}

func read(t *testing.T, batches iter.Seq2[Batch, error]) (a answer) {
	t.Helper()
	for batch, err := range batches {
		require.NoError(t, err)
		a.lines, a.cursor = append(a.lines, batch.Lines...), batch.Cursor
		if batch.Notice == Skipped {
			require.NotEmpty(t, batch.Reason)
			a.skipped = append(a.skipped, batch.Worker+"/"+batch.File.Name)
		}
	}
	return a
}
