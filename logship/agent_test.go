package logship

import (
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/logship/internal/wire"
	"github.com/blobbus/blobbus/objectstore"
)

func (s *site) fileNames(worker string) (names []string) {
	files, err := s.Files(s.t.Context(), worker)
	require.NoError(s.t, err)
	for _, file := range files {
		names = append(names, file.Name)
	}
	return names
}

func TestWorkersAreAliveThenGoneThenForgotten(t *testing.T) {
	s := newSite(t)
	require.Empty(t, s.listing())
	a, b := s.start(Config{Name: "a"}), s.start(Config{Name: "b", Retention: time.Second})
	require.Contains(t, s.listing(), "a alive")

	before := time.Now()
	require.NoError(t, a.Close())
	workers, err := s.Workers(t.Context())
	require.NoError(t, err)
	assert.Equal(t, Gone, workers[0].State)
	assert.Equal(t, os.Getpid(), workers[0].PID)
	assert.WithinRange(t, workers[0].LastSeen, before.Add(-time.Second), time.Now().Add(time.Second))

	s.kill(b)
	await(t, patience, func() bool { return slices.Equal([]string{"a gone"}, s.listing()) })
	s.start(Config{Name: "a"})
	require.Equal(t, []string{"a alive"}, s.listing())
}

// A slowLink delays all that is sent over it.
type slowLink struct{ net.Conn }

func (slowLink) Dial(network, address string) (net.Conn, error) {
	conn, err := net.Dial(network, address)
	return slowLink{conn}, err
}

func (l slowLink) Write(p []byte) (int, error) {
	time.Sleep(tick)
	return l.Conn.Write(p)
}

func TestWorkerHasGoneOnceCloseReturns(t *testing.T) {
	s := newSite(t)
	require.NoError(t, s.start(Config{Name: "w"}, nats.SetCustomDialer(slowLink{})).Close())
	_, err := s.Conn.Request(wire.AskSubject(s.Blobs.Bus(), "w"), nil, patience/10)
	require.ErrorIs(t, err, nats.ErrNoResponders)
}

func TestUnknownSilentAndGoneAreDifferentErrors(t *testing.T) {
	s := newSite(t)
	s.start(Config{Name: "w"})
	s.freeze(s.start(Config{Name: "frozen", Heartbeat: 20 * time.Second}))
	s.kill(s.start(Config{Name: "killed"}))

	_, err := s.download("nobody", "app.log")
	assert.ErrorIs(t, err, ErrUnknownWorker)
	assert.ErrorContains(t, err, `"w"`)
	_, err = s.download("w", "nothing.log")
	assert.ErrorIs(t, err, ErrUnknownFile)
	_, err = s.download("killed", "app.log")
	assert.ErrorIs(t, err, ErrGone)

	s.Client = NewClient(s.Blobs, WithTimeout(300*time.Millisecond))
	_, err = s.download("frozen", "app.log")
	assert.ErrorIs(t, err, ErrSilent)
	assert.Contains(t, s.listing(), "frozen silent")
}

func TestTwoWorkersWithOneNameAreReported(t *testing.T) {
	s := newSite(t)
	warnings := NewBuffer(0)
	logger := slog.New(slog.NewTextHandler(warnings, nil))
	a, b := s.start(Config{Name: "w", Logger: logger, Stdout: warnings}), s.start(Config{Name: "w", Logger: logger})
	a.write("app.log", "from a\n")
	b.write("app.log", "from b\n")
	await(t, patience, func() bool {
		return strings.Count(joined(textOf(collect(t, s.Lines(t.Context(), a.Address(), "stdout")))), "another worker has this name") == 2
	})

	workers, err := s.Workers(t.Context())
	require.NoError(t, err)
	require.Len(t, workers, 2)
	require.True(t, workers[0].Duplicate && workers[1].Duplicate)
	require.ElementsMatch(t, []string{a.Address(), b.Address()}, []string{workers[0].ID, workers[1].ID})
	_, err = s.download("w", "app.log")
	require.ErrorIs(t, err, ErrDuplicate)
	require.ErrorContains(t, err, b.Address())
	s.requireDownload("from a\n", a.Address(), "")
	s.requireDownload("from b\n", b.Address(), "")

	s.freeze(a)
	s.requireDownload("from b\n", "w", "")
}

func TestFilesAreListedWithSizeAndTime(t *testing.T) {
	s := newSite(t)
	base := t.TempDir()
	dirs := []string{filepath.Join(base, "one"), filepath.Join(base, "two")}
	top := &worker{t: t, dir: base}
	top.write("one/app.log", "12345")
	top.write("two/sub/x.txt", "x")
	top.write("hidden.log", "no")
	modified := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	require.NoError(t, os.Chtimes(filepath.Join(dirs[0], "app.log"), modified, modified))
	s.start(Config{Name: "w", Dirs: dirs, Stdout: NewBuffer(0)})

	require.Equal(t, []string{"one/app.log", "stdout", "two/sub/x.txt"}, s.fileNames("w"))
	files, err := s.Files(t.Context(), "w")
	require.NoError(t, err)
	files[0].ModTime = files[0].ModTime.UTC()
	require.Equal(t, File{Name: "one/app.log", Size: 5, ModTime: modified, Main: true}, files[0])
	s.requireDownload("x", "w", "two/sub/x.txt")
}

func TestBadConfigIsRefused(t *testing.T) {
	s := newSite(t)
	dir := t.TempDir()
	file := filepath.Join(dir, "file")
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	for want, cfg := range map[string]Config{
		"not a worker's name": {Name: "a~b"},
		"is not a folder":     {Name: "w", Dirs: []string{file}},
		"cannot serve":        {Name: "w", Dirs: []string{filepath.Join(dir, "missing")}},
		"is empty":            {Name: "w", Dirs: []string{""}},
		"same base name":      {Name: "w", Dirs: []string{dir, dir}},
		"0 to 16 MiB":         {Name: "w", LastWords: 1 << 30},
		"negative":            {Name: "w", MaxUploads: -1},
	} {
		_, err := StartAgent(t.Context(), s.Blobs, cfg)
		assert.ErrorIs(t, err, objectstore.ErrInvalid)
		assert.ErrorContains(t, err, want)
	}
}

func TestAgentThatStartsBeforeTheBlobServerIsListedLater(t *testing.T) {
	s := newSite(t)
	s.StopServer()
	s.start(Config{Name: "early"}).write("app.log", "hello\n")
	require.Equal(t, []string{"hello"}, textOf(collect(t, s.Lines(t.Context(), "early", ""))), "lines need no BlobServer")
	s.StartServer()
	await(t, patience, func() bool { return slices.Equal([]string{"early alive"}, s.listing()) })
}

func TestViewersAreBounded(t *testing.T) {
	s := newSite(t)
	w := s.start(Config{Name: "w", MaxViewers: 1})
	w.write("app.log", "")
	first := s.watch("w", "")
	first.batch()
	_, err := s.Files(t.Context(), "w")
	require.ErrorIs(t, err, ErrBusy)
	first.leave()
	w.awaitViewers(0)
	require.Equal(t, []string{"app.log"}, s.fileNames("w"))
}

func TestRepeatedAskGetsTheSameAnswer(t *testing.T) {
	s := newSite(t)
	s.start(Config{Name: "w"}).write("app.log", strings.Repeat(strings.Repeat("x", 999)+"\n", 500))
	call := func(sequence uint64) (reply wire.Answer) {
		for reply.Pending = true; reply.Pending; {
			var err error
			reply, err = bus.Call[wire.Answer](t.Context(), s.Blobs.Bus(), wire.AskSubject(s.Blobs.Bus(), "w"), wire.Ask{Session: "s", Sequence: sequence, Query: &wire.Query{Op: wire.OpScan}, Patience: patience})
			require.NoError(t, err)
		}
		return reply
	}
	first := call(0)
	require.Equal(t, first, call(0))
	second := call(1)
	require.NotEqual(t, first, second)
	require.Equal(t, second, call(1))
}

func TestLastWordsOutliveAKilledWorker(t *testing.T) {
	s := newSite(t)
	stdout := NewBuffer(0)
	w := s.start(Config{Name: "w", Stdout: stdout, LastWords: 4096, Heartbeat: 50 * time.Millisecond})
	content := joined(numbered(1, 5000))
	fmt.Fprintln(stdout, "panic: out of memory")
	w.write("app.log", content)
	await(t, patience, func() bool {
		return s.hasSaved("line 5000\n", "out of memory")
	})
	s.kill(w)

	files, err := s.Files(t.Context(), "w")
	require.NoError(t, err)
	require.Len(t, files, 2)
	kept := files[0]
	assert.True(t, kept.LastWords && kept.Main)
	assert.InDelta(t, 4096, kept.Size, 40, "the small file leaves its share to the large one")
	assert.Equal(t, byte('\n'), content[kept.Start-1])
	s.requireDownload(content[kept.Start:], "w", "app.log")
	s.requireDownload("panic: out of memory\n", "w", "stdout")

	page, err := s.Page(t.Context(), "w", "", WithLimit(2))
	require.NoError(t, err)
	assert.Equal(t, numbered(4999, 5000), textOf(page.Lines))
	assert.EqualValues(t, len(content), page.End, "offsets are those of the file")
	assert.True(t, page.File.LastWords)
	assert.Equal(t, numbered(4998, 5000), textOf(collect(t, s.Follow(t.Context(), "w", "", WithTail(3)))), "a follow of last words ends")
	_, err = s.download("w", "other.log")
	assert.ErrorIs(t, err, ErrUnknownFile)

	// In a crash loop, the run before is the one that is wanted.
	s.start(Config{Name: "w"})
	require.Equal(t, []string{"w alive", w.Address() + " gone"}, s.listing())
	s.requireDownload("panic: out of memory\n", w.Address(), "stdout")
}

func TestLastWordsGoAfterTheRetention(t *testing.T) {
	s := newSite(t)
	w := s.start(Config{Name: "w", LastWords: 4096, Retention: 500 * time.Millisecond})
	w.write("app.log", "bye\n")
	require.NoError(t, w.Close())
	s.WaitEmpty()
	_, err := s.download("w", "")
	require.ErrorIs(t, err, ErrUnknownWorker)
}

func TestWorkerThatDiesWithAnAskInHandIsGoneNotSilent(t *testing.T) {
	s := newSite(t)
	w := s.start(Config{Name: "w"})
	s.kill(w)
	conn := s.Connect()
	_, err := conn.Subscribe(wire.AskSubject(s.Blobs.Bus(), "w"), func(*nats.Msg) { conn.Close() })
	require.NoError(t, err)
	require.NoError(t, conn.Flush())
	_, err = s.Files(t.Context(), "w")
	require.ErrorIs(t, err, ErrGone)
}
