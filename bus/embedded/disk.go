package embedded

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"
)

const (
	reserveFile = "reserve"
	// minFree is the room below which a disk counts as full.
	minFree = 1 << 20
	// diskInterval is how often the free space is read.
	diskInterval = 250 * time.Millisecond
	// restartPause is the least time between two restarts.
	restartPause = 3 * time.Second
)

// A diskGuard keeps a server working on a disk that fills up.
//
// Once a write has failed for lack of space, nats-server takes no more until it
// restarts. It cannot even delete, because deleting writes too. So the guard
// keeps a file that only takes up room. When the disk is full it gives up half
// of that file, restarts nats-server if a write has failed, and reports the disk
// as full until the file fits again. The other half is for the next time, since
// whatever filled the disk may go on.
type diskGuard struct {
	dir     string
	reserve int64
	log     *slog.Logger

	full        atomic.Bool
	writeFailed atomic.Bool // since nats-server last started
}

// run guards the disk until ctx ends.
func (g *diskGuard) run(ctx context.Context, restart func() error) {
	ticker := time.NewTicker(diskInterval)
	defer ticker.Stop()
	var restarted time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		writable := g.adjustReserve()
		if !writable || !g.writeFailed.Load() || time.Since(restarted) < restartPause {
			continue
		}
		g.log.Warn("restarting the embedded nats-server, which takes no writes after one has failed for lack of space")
		if err := restart(); err != nil {
			g.writeFailed.Store(true)
			g.log.Error("the embedded nats-server did not restart; will try again", "error", err)
		}
		restarted = time.Now()
	}
}

// adjustReserve shrinks the reserve on a full disk and restores it on a roomy
// one. It reports whether nats-server now has room to write.
func (g *diskGuard) adjustReserve() (writable bool) {
	free, err := freeSpace(g.dir)
	if err != nil {
		return true // Nothing is known, so let nats-server try.
	}
	path, held := filepath.Join(g.dir, reserveFile), int64(0)
	if info, err := os.Stat(path); err == nil {
		held = info.Size()
	}
	switch missing := g.reserve - held; {
	case free < minFree:
		if wasFull := g.full.Swap(true); !wasFull {
			g.log.Error("the disk is full: new blobs are refused until space is freed", "folder", g.dir)
		}
		_ = os.Truncate(path, held/2) // If there is no reserve, there is nothing to give.
		return false
	case missing > 0 && free < missing+2*minFree:
		return true
	case missing > 0:
		if err := extend(path, missing); err != nil {
			return true // The next round sees what is left.
		}
	}
	if wasFull := g.full.Swap(false); wasFull {
		g.log.Info("the disk has room again", "folder", g.dir)
	}
	return true
}

// extend appends random bytes, which take up room even on a disk that compresses.
func extend(path string, n int64) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	_, err = io.CopyN(f, rand.Reader, n)
	return errors.Join(err, f.Close())
}

// CheckSpace returns an error if the server's disk is full, or has no room for
// this many more bytes. Without [Config.DiskReserve] it always returns nil.
func (s *Server) CheckSpace(bytes int64) error {
	g := s.guard
	if g == nil {
		return nil
	}
	const cure = "free some space there, or delete blobs"
	if g.full.Load() || g.writeFailed.Load() {
		return fmt.Errorf("the disk that holds %s is full: %s", g.dir, cure)
	}
	if free, err := freeSpace(g.dir); err == nil && bytes > free-minFree {
		return fmt.Errorf("the disk that holds %s has no room for %d more bytes: %s", g.dir, bytes, cure)
	}
	return nil
}
