package cachenode

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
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

// tidy deletes the cache's own files that belong to none of the kept records.
func (d *disk) tidy(kept []saved) error {
	keep := map[string]bool{}
	for _, s := range kept {
		keep[d.recordPath(s.Key)], keep[d.partial(s.Key)] = true, true
	}
	for _, folder := range []string{recordsFolder, partialFolder, claimsFolder} {
		files, err := d.list(folder)
		if err != nil {
			return err
		}
		for _, file := range files {
			if path := d.own(folder, file.Name()); folder == claimsFolder {
				d.prune(file.Name())
			} else if !keep[path] {
				_ = os.Remove(path) // the next start tries again
			}
		}
	}
	return nil
}

// restore takes over what earlier runs left, and returns the unfinished downloads.
// No file is trusted until its first use has hashed it.
func (c *Cache) restore() (unfinished []objectstore.Key, err error) {
	found, err := c.disk.records()
	if err != nil {
		return nil, err
	}
	found = slices.DeleteFunc(found, func(s saved) bool { return !s.complete && c.disk.downloaded(s.Key) == 0 })
	if err := c.disk.tidy(found); err != nil {
		return nil, err
	}
	c.mu.Lock()
	for _, s := range found {
		e := c.addEntry(s.Key)
		e.record, e.complete, e.savedUse = s.record, s.complete, s.lastUsed
		if s.lastUsed.Before(e.lastUsed) {
			e.lastUsed = s.lastUsed
		}
		if !s.Borrowed {
			c.setReserved(e, s.Size)
		}
	}
	doomed, _ := c.evict(c.bytes - c.cfg.MaxBytes)
	for key, e := range c.entries {
		if !e.complete && e.idle() && time.Since(e.lastUsed) < c.cfg.Retention {
			unfinished = append(unfinished, key)
		}
	}
	c.mu.Unlock()
	c.remove(doomed)
	return unfinished, nil
}

// resume finishes a download in the background.
func (c *Cache) resume(key objectstore.Key) {
	e, err := c.acquire(context.Background(), key)
	if err != nil {
		return
	}
	defer c.release(e)
	if f, err := c.join(e, true); err == nil {
		c.leave(f)
	}
}
