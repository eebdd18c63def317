package logship

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func gzipped(data []byte) []byte {
	var packed bytes.Buffer
	w, _ := gzip.NewWriterLevel(&packed, gzip.HuffmanOnly)
	_, _ = w.Write(data)
	_ = w.Close()
	return packed.Bytes()
}

// A rotator writes numbered lines to app.log and rotates it as logrotate does.
type rotator struct {
	t       *testing.T
	dir     string
	file    *os.File
	written []string
	count   int
}

func newRotator(t *testing.T, dir string) *rotator {
	r := &rotator{t: t, dir: dir}
	r.reopen()
	t.Cleanup(func() { _ = r.file.Close() })
	return r
}

func (r *rotator) path(n int) string {
	if n == 0 {
		return filepath.Join(r.dir, "app.log")
	}
	return filepath.Join(r.dir, fmt.Sprint("app.log.", n))
}

func (r *rotator) reopen() {
	if r.file != nil {
		require.NoError(r.t, r.file.Close())
	}
	var err error
	r.file, err = os.OpenFile(r.path(0), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	require.NoError(r.t, err)
}

func (r *rotator) write(n int) {
	for range n {
		line := fmt.Sprintf("line %d of the log", len(r.written))
		_, err := fmt.Fprintln(r.file, line)
		require.NoError(r.t, err)
		r.written = append(r.written, line)
	}
}

func (r *rotator) shift() {
	for n := r.count; n > 0; n-- {
		_ = os.Rename(r.path(n), r.path(n+1)) // One of the two is there.
		_ = os.Rename(r.path(n)+".gz", r.path(n+1)+".gz")
	}
	r.count++
}

// rename leaves the writer on the old file until reopen.
func (r *rotator) rename() {
	r.shift()
	require.NoError(r.t, os.Rename(r.path(0), r.path(1)))
	require.NoError(r.t, os.WriteFile(r.path(0), nil, 0o600))
}

func (r *rotator) copy() {
	r.shift()
	data, err := os.ReadFile(r.path(0))
	require.NoError(r.t, err)
	require.NoError(r.t, os.WriteFile(r.path(1), data, 0o600))
}

func (r *rotator) truncate() { require.NoError(r.t, r.file.Truncate(0)) }

func (r *rotator) compress() {
	data, err := os.ReadFile(r.path(1))
	require.NoError(r.t, err)
	require.NoError(r.t, os.WriteFile(r.path(1)+".gz", gzipped(data), 0o600))
	require.NoError(r.t, os.Remove(r.path(1)))
}

// stopClock gives every file one time, as a coarse clock does to quick changes.
func (r *rotator) stopClock() {
	entries, err := os.ReadDir(r.dir)
	require.NoError(r.t, err)
	for _, entry := range entries {
		require.NoError(r.t, os.Chtimes(filepath.Join(r.dir, entry.Name()), time.Time{}, time.Unix(1, 0)))
	}
}

// A scriptedViewer follows a folder with no NATS and no waiting: it does the
// next thing in a script wherever the feed would pause.
type scriptedViewer struct {
	script  []func()
	idle    int
	lines   []string
	notices []Notice
	at      *position
	leave   bool
}

func (v *scriptedViewer) emit(r result) error {
	for _, line := range r.Batch.Lines {
		v.lines = append(v.lines, line.Text)
	}
	if r.Batch.Notice != "" {
		v.notices = append(v.notices, r.Batch.Notice)
	}
	v.at = r.Position
	return nil
}

func (v *scriptedViewer) pause(d time.Duration) error {
	if len(v.script) > 0 {
		v.script[0]()
		v.script = v.script[1:]
	} else if d == followPoll {
		v.idle++
	}
	if v.leave || v.idle > 1 {
		return context.Canceled
	}
	return nil
}

func (v *scriptedViewer) run(t *testing.T, dir string) {
	logs, err := newFolders(Config{Dirs: []string{dir}})
	require.NoError(t, err)
	for v.leave = true; v.leave; {
		v.leave = false
		require.ErrorIs(t, follow(t.Context(), logs, &query{Op: opFollow, File: "app.log", Resume: v.at}, v), context.Canceled)
	}
}

func TestFollowSurvivesAnyOrderOfRotationsAndResumes(t *testing.T) {
	t.Parallel()
	for seed := range uint64(30) {
		random, dir := rand.New(rand.NewPCG(seed, 3)), t.TempDir()
		log, viewer := newRotator(t, dir), &scriptedViewer{}
		log.write(3)
		log.rename()
		log.reopen()
		log.write(2)
		old := len(log.written)
		settle := []func(){func() {}, log.stopClock}[seed%2]
		settle()

		write := func() { log.write(1 + random.IntN(40)) }
		var events []func()
		for range 8 {
			events = append(events, write)
			events = append(events, [][]func(){
				{log.rename, log.reopen},
				{log.rename, write, log.reopen},
				{log.rename, log.reopen, log.compress},
				{log.copy, log.truncate},
				{log.copy, log.truncate, log.compress},
				{func() { viewer.leave = true }},
			}[random.IntN(6)]...)
		}
		// The feed looks after every event, or only now and then.
		for burst := 1 + random.IntN(12); len(events) > 0; {
			some := events[:min(random.IntN(burst+1), len(events))]
			events = events[len(some):]
			viewer.script = append(viewer.script, func() {
				for _, event := range some {
					event()
					settle()
				}
			})
		}
		viewer.run(t, dir)
		require.Equal(t, log.written[old:], viewer.lines, "seed %d", seed)
		require.NotContains(t, viewer.notices, Gap, "seed %d", seed)
		require.NotContains(t, viewer.notices, Truncated, "seed %d", seed)
	}
}

func TestFollowFindsTheCopyOfAFileThatItHadJustMovedTo(t *testing.T) {
	for name, then := range map[string]func(*rotator){
		"the viewer resumes":  func(*rotator) {},
		"the file is renamed": func(log *rotator) { log.write(1); log.rename(); log.reopen(); log.write(1) },
	} {
		dir := t.TempDir()
		log, viewer := newRotator(t, dir), &scriptedViewer{}
		viewer.script = []func(){
			func() { log.write(1); log.stopClock() },
			func() { log.rename(); log.reopen(); log.write(1); log.stopClock() },
			func() { log.copy(); log.truncate(); then(log); log.stopClock() },
			func() { viewer.leave = true; log.write(1) },
		}
		viewer.run(t, dir)
		assert.Equal(t, log.written, viewer.lines, name)
	}
}

func TestFollowNoticesTruncationEvenIfTheFileHasGrownBack(t *testing.T) {
	dir := t.TempDir()
	log := newRotator(t, dir)
	viewer := &scriptedViewer{script: []func(){func() { log.write(2) }, func() { log.truncate(); log.write(5) }}}
	viewer.run(t, dir)
	assert.Equal(t, log.written, viewer.lines)
	assert.Equal(t, []Notice{Truncated}, viewer.notices)
}

func TestFollowReportsAGapWhenItsFileWasDeletedMeanwhile(t *testing.T) {
	dir := t.TempDir()
	log, viewer := newRotator(t, dir), &scriptedViewer{}
	viewer.script = []func(){func() { log.write(1) }, func() {
		viewer.leave = true
		log.write(1)
		require.NoError(t, os.Remove(log.path(0)))
		log.reopen()
		log.write(1)
	}}
	viewer.run(t, dir)
	assert.Equal(t, []string{log.written[0], log.written[2]}, viewer.lines)
	assert.Equal(t, []Notice{Gap}, viewer.notices)
}

func TestFollowHoldsALineUntilItEndsOrItsFileDoes(t *testing.T) {
	dir := t.TempDir()
	log := newRotator(t, dir)
	write := func(s string) func() { return func() { _, _ = log.file.WriteString(s) } }
	viewer := &scriptedViewer{script: []func(){write("one\ntw"), write("o\nthr"), write("ee"), log.rename, log.reopen, write("four\nfi")}}
	viewer.run(t, dir)
	assert.Equal(t, []string{"one", "two", "three", "four"}, viewer.lines)
	assert.Equal(t, []Notice{Rotated}, viewer.notices)
}

func TestRotationsAreKnownByName(t *testing.T) {
	for _, name := range []string{"app.log.1", "app.log.2.gz", "app.log.gz", "app.log-20260102", "app.log.2026-01-02", "app.log.old",
		"app.1.log", "app-2026-01-02T03-04-05.000.log", "app-3.log.gz", "app_20260102.log"} {
		assert.True(t, isRotationOf("app.log", name), name)
	}
	for _, name := range []string{"app.log", "app-1.log", "app2.log", "app.out", "app.log.lck", "app-errors.log", "other.log.1"} {
		assert.False(t, isRotationOf("app.log", name), name)
	}
}
