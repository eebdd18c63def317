// Package logtest writes and rotates logs for tests.
package logtest

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Gzip packs data.
func Gzip(data []byte) []byte {
	var packed bytes.Buffer
	w, _ := gzip.NewWriterLevel(&packed, gzip.HuffmanOnly)
	_, _ = w.Write(data)
	_ = w.Close()
	return packed.Bytes()
}

// A Rotator writes numbered lines to app.log and rotates it as logrotate does.
type Rotator struct {
	t       *testing.T
	dir     string
	File    *os.File
	Written []string
	Keep    int // how many rotations stay, or 0 for all
	count   int
}

func NewRotator(t *testing.T, dir string) *Rotator {
	r := &Rotator{t: t, dir: dir}
	r.Reopen()
	t.Cleanup(func() { _ = r.File.Close() })
	return r
}

func (r *Rotator) Path(n int) string {
	if n == 0 {
		return filepath.Join(r.dir, "app.log")
	}
	return filepath.Join(r.dir, fmt.Sprint("app.log.", n))
}

func (r *Rotator) Reopen() {
	if r.File != nil {
		require.NoError(r.t, r.File.Close())
	}
	var err error
	r.File, err = os.OpenFile(r.Path(0), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	require.NoError(r.t, err)
}

func (r *Rotator) Write(n int) {
	for range n {
		line := fmt.Sprintf("line %d of the log", len(r.Written))
		_, err := fmt.Fprintln(r.File, line)
		require.NoError(r.t, err)
		r.Written = append(r.Written, line)
	}
}

func (r *Rotator) shift() {
	for n := r.count; n > 0; n-- {
		_ = os.Rename(r.Path(n), r.Path(n+1)) // One of the two is there.
		_ = os.Rename(r.Path(n)+".gz", r.Path(n+1)+".gz")
	}
	if r.count++; r.Keep > 0 {
		_ = os.Remove(r.Path(r.Keep + 1))
		_ = os.Remove(r.Path(r.Keep+1) + ".gz")
	}
}

// Rename leaves the writer on the old file until reopen.
func (r *Rotator) Rename() {
	r.shift()
	require.NoError(r.t, os.Rename(r.Path(0), r.Path(1)))
	require.NoError(r.t, os.WriteFile(r.Path(0), nil, 0o600))
}

func (r *Rotator) Copy() {
	r.shift()
	data, err := os.ReadFile(r.Path(0))
	require.NoError(r.t, err)
	require.NoError(r.t, os.WriteFile(r.Path(1), data, 0o600))
}

func (r *Rotator) Truncate() { require.NoError(r.t, r.File.Truncate(0)) }

func (r *Rotator) Compress() {
	data, err := os.ReadFile(r.Path(1))
	require.NoError(r.t, err)
	require.NoError(r.t, os.WriteFile(r.Path(1)+".gz", Gzip(data), 0o600))
	info, err := os.Stat(r.Path(1))
	require.NoError(r.t, err)
	require.NoError(r.t, os.Chtimes(r.Path(1)+".gz", time.Time{}, info.ModTime()))
	require.NoError(r.t, os.Remove(r.Path(1)))
}

// StopClock gives every file one time, as a coarse clock does to quick changes.
func (r *Rotator) StopClock() {
	entries, err := os.ReadDir(r.dir)
	require.NoError(r.t, err)
	for _, entry := range entries {
		require.NoError(r.t, os.Chtimes(filepath.Join(r.dir, entry.Name()), time.Time{}, time.Unix(1, 0)))
	}
}
