package cachenode

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/blobbus/blobbus/objectstore"
)

// saved is a record as found on disk.
type saved struct {
	record
	lastUsed time.Time
	complete bool
}

func (d *disk) list(folder string) ([]fs.DirEntry, error) {
	files, err := os.ReadDir(d.own(folder))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return files, err
}

// records returns the readable records, the least recently used first.
func (d *disk) records() ([]saved, error) {
	files, err := d.list(recordsFolder)
	if err != nil {
		return nil, err
	}
	var all []saved
	for _, file := range files {
		path := d.own(recordsFolder, file.Name())
		if !file.Type().IsRegular() {
			continue
		}
		data, err := os.ReadFile(path)
		info, statErr := file.Info()
		if err = errors.Join(err, statErr); errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		s := saved{lastUsed: info.ModTime()}
		if json.Unmarshal(data, &s.record) == nil && checkKey(s.Key) == nil && s.Size >= 0 && d.recordPath(s.Key) == path {
			s.complete = exists(d.path(s.Key)) && !exists(d.partial(s.Key))
			all = append(all, s)
		}
	}
	slices.SortFunc(all, func(a, b saved) int { return a.lastUsed.Compare(b.lastUsed) })
	return all, nil
}

// removeUnwritten deletes the copies whose record is empty or all zeros. A power loss
// can leave such a record, and its name alone shows that the cache wrote the copy.
func (d *disk) removeUnwritten() error {
	jobs, err := d.list(markersFolder)
	for _, job := range jobs {
		copies, _ := os.ReadDir(filepath.Join(d.dir, job.Name()))
		for _, file := range copies {
			key, _ := objectstore.ParseKey(job.Name() + "/" + file.Name())
			if data, err := os.ReadFile(d.recordPath(key)); err == nil && len(bytes.Trim(data, "\x00")) == 0 && !exists(d.partial(key)) {
				_ = os.Remove(d.path(key)) // If it stays, it counts as another program's file.
			}
		}
	}
	return err
}

// canRemoveUnwritten reports whether removeUnwritten would find a key's copy. It must
// be in a folder that the cache made, and its path must spell the key.
func (d *disk) canRemoveUnwritten(key objectstore.Key) bool {
	job := filepath.Dir(d.path(key))
	name := filepath.Base(job)
	return name+"/"+key.Name() == key.String() && (exists(d.own(markersFolder, name)) || !exists(job))
}

// removeStrays deletes the cache's own files that belong to none of the kept records.
func (d *disk) removeStrays(kept []saved) error {
	keep := map[string]bool{}
	for _, s := range kept {
		keep[d.recordPath(s.Key)], keep[d.partial(s.Key)] = true, true
	}
	for _, folder := range []string{recordsFolder, partialFolder, markersFolder} {
		files, err := d.list(folder)
		if err != nil {
			return err
		}
		for _, file := range files {
			if path := d.own(folder, file.Name()); folder == markersFolder {
				d.prune(file.Name())
			} else if !keep[path] {
				_ = os.Remove(path) // the next start tries again
			}
		}
	}
	return nil
}

// restore takes over what earlier runs left, and returns the unfinished downloads.
// No file is trusted until its first use has hashed it. It calls pin before it evicts.
func (x *index) restore(pin func() error) (unfinished []objectstore.Key, err error) {
	found, err := x.disk.records()
	if err != nil {
		return nil, err
	}
	found = slices.DeleteFunc(found, func(s saved) bool { return !s.complete && x.disk.downloaded(s.Key) == 0 })
	if err := errors.Join(x.disk.removeUnwritten(), x.disk.removeStrays(found)); err != nil {
		return nil, err
	}
	x.mu.Lock()
	for _, s := range found {
		e := x.addEntry(s.Key)
		e.record, e.complete, e.savedUse = s.record, s.complete, s.lastUsed
		if s.lastUsed.Before(e.lastUsed) {
			e.lastUsed = s.lastUsed
		}
		if !s.Borrowed {
			x.setReserved(e, s.Size)
		}
	}
	err = x.restoreFolders()
	x.mu.Unlock()
	if err = errors.Join(err, pin()); err != nil {
		return nil, err
	}
	x.mu.Lock()
	removing, _ := x.evict(x.bytes - x.cfg.MaxBytes)
	for key, e := range x.entries {
		if !e.complete && e.idle() && time.Since(e.lastUsed) < x.cfg.Retention {
			unfinished = append(unfinished, key)
		}
	}
	x.mu.Unlock()
	x.remove(removing)
	return unfinished, nil
}

// resume finishes a download in the background.
func (l *loader) resume(key objectstore.Key) {
	e, err := l.index.acquire(context.Background(), key)
	if err != nil {
		return
	}
	defer l.index.release(e)
	if f, err := l.join(e, true); err == nil {
		l.leave(f)
	}
}
