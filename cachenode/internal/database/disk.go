package database

import (
	"context"
	"fmt"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// retryPause slows Pebble, which starts a failed flush or compaction again at once.
const retryPause = 100 * time.Millisecond

// A disk is Pebble's file system. It freezes at the first failed write.
type disk struct {
	vfs.FS
	memory  *vfs.MemFS   // takes the files made after that
	waiting atomic.Int32 // callers who wait for a flush or a compaction

	frozen context.Context
	freeze context.CancelCauseFunc
	failed func(error)
}

func (d *disk) err() error { return context.Cause(d.frozen) }

// change makes a change unless the disk is frozen, and freezes it if that fails.
func (d *disk) change(do func() error) error {
	if err := d.err(); err != nil {
		return err
	}
	err := do()
	if err != nil {
		// Tell the owner before freezing. Otherwise a write could be discarded while
		// the owner still believed that writes reach the disk.
		d.failed(err)
		d.freeze(err)
	}
	return err
}

// isTable reports whether a file is a table, the only kind whose failed write
// Pebble survives.
func isTable(name string) bool { return filepath.Ext(name) == ".sst" || filepath.Ext(name) == ".blob" }

// cancelled has Pebble try a compaction again. After any other error it avoids
// those keys for a while, and may never wake a writer who waits for them.
func cancelled(err error) error { return fmt.Errorf("%w: %w", pebble.ErrCancelledCompaction, err) }

func (d *disk) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return d.create(name, func() (vfs.File, error) { return d.FS.Create(name, category) })
}

func (d *disk) ReuseForWrite(old, name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return d.create(name, func() (vfs.File, error) { return d.FS.ReuseForWrite(old, name, category) })
}

func (d *disk) create(name string, onDisk func() (vfs.File, error)) (vfs.File, error) {
	var f vfs.File
	err := d.change(func() (err error) {
		f, err = onDisk()
		return err
	})
	if err == nil {
		return file{f, d, isTable(name)}, nil
	}
	// Tables are large, so one goes to memory only if a caller is waiting for it.
	if isTable(name) && d.waiting.Load() == 0 {
		time.Sleep(retryPause)
		return nil, cancelled(err)
	}
	if err := d.memory.MkdirAll(d.PathDir(name), 0o700); err != nil {
		return nil, err
	}
	return d.memory.Create(name, vfs.WriteCategoryUnspecified)
}

// holding returns the file system that has the file.
func (d *disk) holding(name string) vfs.FS {
	if d.err() != nil {
		if _, err := d.memory.Stat(name); err == nil {
			return d.memory
		}
	}
	return d.FS
}

func (d *disk) Open(name string, opts ...vfs.OpenOption) (vfs.File, error) {
	return d.holding(name).Open(name, opts...)
}

func (d *disk) Stat(name string) (vfs.FileInfo, error) { return d.holding(name).Stat(name) }

func (d *disk) OpenDir(name string) (vfs.File, error) {
	f, err := d.FS.OpenDir(name)
	if err != nil {
		return nil, err
	}
	return file{f, d, false}, nil
}

// Rename does not fail either: an Open that gives up at its last step leaves
// compactions running on what it has closed.
func (d *disk) Rename(old, name string) error {
	_ = d.change(func() error { return d.FS.Rename(old, name) })
	return nil
}

// Remove deletes nothing from a frozen disk, whose manifest may still name the file.
func (d *disk) Remove(name string) error {
	if d.err() == nil {
		return d.FS.Remove(name)
	}
	_ = d.memory.Remove(name) // it may be on the disk instead
	return nil
}

// A file hides its failures from Pebble, unless it is a table.
type file struct {
	vfs.File
	disk  *disk
	table bool
}

func (f file) change(do func() error) error {
	if err := f.disk.change(do); err != nil && f.table {
		return cancelled(err)
	}
	return nil
}

func (f file) Write(p []byte) (int, error) {
	err := f.change(func() error {
		_, err := f.File.Write(p)
		return err
	})
	if err != nil {
		return 0, err
	}
	return len(p), nil
}

func (f file) Sync() error     { return f.change(f.File.Sync) }
func (f file) SyncData() error { return f.change(f.File.SyncData) }

func (f file) SyncTo(length int64) (full bool, err error) {
	err = f.change(func() (err error) {
		full, err = f.File.SyncTo(length)
		return err
	})
	return full, err
}

func (f file) Close() error {
	err := f.File.Close()
	return f.change(func() error { return err })
}
