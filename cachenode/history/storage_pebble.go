package history

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/blobbus/blobbus/cachenode/internal/database"
)

// pebbleDB keeps keys and values as they are in one Pebble database.
type pebbleDB struct {
	db      *pebble.DB
	broken  context.Context // ends at the first write that the disk refuses
	written chan struct{}   // closed by Close
	synced  chan struct{}   // closed when syncLog returns
}

// syncInterval bounds what a killed process loses: Pebble keeps the end of its
// log in memory until someone asks for a sync.
const syncInterval = 100 * time.Millisecond

func openPebble(dir string, log *slog.Logger) (backend, error) {
	return openPebbleOn(vfs.Default, dir, log)
}

func openPebbleOn(disk vfs.FS, dir string, log *slog.Logger) (backend, error) {
	broken, stop := context.WithCancelCause(context.Background())
	failed := func(err error) {
		stop(fmt.Errorf("history storage takes no more changes: %w: make room on its disk and restart the node", err))
	}
	open := func() (*pebble.DB, error) {
		return database.Open(dir, &pebble.Options{
			FS: disk,
			// Named, so that a newer Pebble does not change the format by itself.
			FormatMajorVersion: pebble.FormatValueSeparation,
			CacheSize:          32 << 20,
			MemTableSize:       16 << 20,
			// Without this, a quiet node keeps a deleted archive's bytes for good.
			FlushDelayDeleteRange: 10 * time.Second,
			EventListener: &pebble.EventListener{
				// The default ends the process. The read fails as well, and the
				// node then unpacks the archive again.
				DataCorruption: func(info pebble.DataCorruptionInfo) {
					log.Error("history storage is damaged", "file", info.Path)
				},
				BackgroundError: func(err error) {
					if broken.Err() == nil { // after that, every write reports it
						log.Error("history storage failed in the background", "error", err)
					}
				},
			},
		}, log, failed)
	}
	db, err := open()
	if pebble.IsCorruptionError(err) {
		log.Warn("history storage is damaged and will be rebuilt", "dir", dir, "error", err)
		if err = os.RemoveAll(dir); err == nil {
			db, err = open()
		}
	}
	if err != nil {
		return nil, fmt.Errorf("open %s: %w; it is rebuilt if you delete it", dir, err)
	}
	if err := context.Cause(broken); err != nil {
		log.Error("serving only what is already unpacked", "error", err)
	}
	p := pebbleDB{db, broken, make(chan struct{}, 1), make(chan struct{})}
	go p.syncLog()
	return p, nil
}

func (p pebbleDB) syncLog() {
	defer close(p.synced)
	for range p.written {
		_ = p.db.LogData(nil, pebble.Sync) // the next write reports a failure
		time.Sleep(syncInterval)
	}
}

// write makes a change, and has it synced soon.
func (p pebbleDB) write(change func() error) error {
	if err := context.Cause(p.broken); err != nil {
		return err
	}
	err := change()
	select {
	case p.written <- struct{}{}:
	default:
	}
	return cmp.Or(context.Cause(p.broken), err)
}

// bounds returns the range of the keys below prefix: '0' is the byte after '/'.
func bounds(prefix string) (lower, upper []byte) {
	return []byte(prefix + "/"), []byte(prefix + "0")
}

func (p pebbleDB) Get(key string) ([]byte, error) {
	value, closer, err := p.db.Get([]byte(key))
	if errors.Is(err, pebble.ErrNotFound) {
		return nil, errNoKey
	}
	if err != nil {
		return nil, err
	}
	defer closer.Close()
	return bytes.Clone(value), nil
}

func (p pebbleDB) Put(key string, value []byte) error {
	return p.write(func() error { return p.db.Set([]byte(key), value, pebble.NoSync) })
}

func (p pebbleDB) Delete(key string) error {
	return p.write(func() error { return p.db.Delete([]byte(key), pebble.NoSync) })
}

func (p pebbleDB) DeletePrefix(prefix string) error {
	lower, upper := bounds(prefix)
	return p.write(func() error { return p.db.DeleteRange(lower, upper, pebble.NoSync) })
}

func (p pebbleDB) ScanPrefix(prefix string, each func(key string, value []byte) error) error {
	lower, upper := bounds(prefix)
	it, err := p.db.NewIter(&pebble.IterOptions{LowerBound: lower, UpperBound: upper})
	if err != nil {
		return err
	}
	defer it.Close()
	for it.First(); it.Valid(); it.Next() {
		value, err := it.ValueAndErr()
		if err == nil {
			err = each(string(it.Key()), value)
		}
		if err != nil {
			return err
		}
	}
	// An iterator that fails looks like one that has ended.
	return it.Error()
}

func (p pebbleDB) Close() error {
	close(p.written)
	<-p.synced
	return p.db.Close()
}
