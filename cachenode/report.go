package cachenode

import (
	"os"
	"slices"
	"strings"
	"time"

	"github.com/blobbus/blobbus/cachenode/internal/folder"
	"github.com/blobbus/blobbus/objectstore"
)

// Stats are a node's usage, and its counters since it was opened.
type Stats struct {
	Name string `json:"name" msgpack:"name"`
	// ID is new at each Open, and tells apart nodes that share a name.
	ID  string `json:"id" msgpack:"id"`
	Dir string `json:"dir" msgpack:"dir"`

	// Files counts the complete copies, and Open those of them in use.
	Files int `json:"files" msgpack:"files"`
	Open  int `json:"open" msgpack:"open"`
	// Bytes counts copies, and downloads at their full size.
	Bytes    int64 `json:"bytes" msgpack:"bytes"`
	MaxBytes int64 `json:"max_bytes" msgpack:"max_bytes"`

	// Misses counts the Gets that succeeded after a download, and Hits the other
	// successful ones.
	Hits         int64 `json:"hits" msgpack:"hits"`
	Misses       int64 `json:"misses" msgpack:"misses"`
	BytesFetched int64 `json:"bytes_fetched" msgpack:"bytes_fetched"`
	// Evictions counts copies dropped for room or after the retention, and
	// Invalidations those dropped because their blob or job ended.
	Evictions     int64 `json:"evictions" msgpack:"evictions"`
	Invalidations int64 `json:"invalidations" msgpack:"invalidations"`
	// ChecksumFailures counts files and downloads that did not match their key.
	ChecksumFailures int64 `json:"checksum_failures" msgpack:"checksum_failures"`

	// Following lists the names that the node follows.
	Following []Following `json:"following,omitempty" msgpack:"following,omitempty"`
}

// Stats returns the node's usage and counters.
func (c *Cache) Stats() Stats {
	following := c.pointers.list()
	c.index.mu.Lock()
	defer c.index.mu.Unlock()
	s := c.index.counters
	s.Following = following
	s.Name, s.ID, s.Dir, s.Bytes, s.MaxBytes = c.cfg.Name, c.id, c.index.disk.dir, c.index.bytes, c.cfg.MaxBytes
	for _, e := range c.index.entries {
		if e.complete && e.removed == nil {
			s.Files++
			s.Open += min(e.refs, 1)
		}
	}
	return s
}

// Entry describes a copy or a download.
type Entry struct {
	Key  objectstore.Key `json:"key"`
	Path string          `json:"path"`
	Size int64           `json:"size"`
	// Complete is false for a download, running or interrupted; Path is not there yet.
	Complete bool      `json:"complete"`
	LastUsed time.Time `json:"last_used"`
	// Refs counts the references to the file. JobRefs counts those to all the
	// files of its job and those from [Cache.Retain]. [ReadDir] knows neither.
	Refs    int `json:"refs,omitempty"`
	JobRefs int `json:"job_refs,omitempty"`
}

// Entries lists the cache in key order.
func (c *Cache) Entries() []Entry {
	c.index.mu.Lock()
	entries := make([]Entry, 0, len(c.index.entries))
	for key, e := range c.index.entries {
		if !e.record.Key.IsZero() {
			job := c.index.jobs[key.Job()]
			path, size := c.index.describe(e)
			entries = append(entries, Entry{
				Key: key, Path: path, Size: size, Complete: e.complete && (e.folder == nil || exists(path)), LastUsed: e.lastUsed,
				Refs: e.refs, JobRefs: job.files + job.retained,
			})
		}
	}
	c.index.mu.Unlock()
	return sortEntries(entries)
}

// ReadDir lists a cache's folder in key order, whether or not a cache has it
// open. It changes and verifies nothing.
func ReadDir(dir string) ([]Entry, error) {
	d, err := locateDisk(dir)
	if err != nil {
		return nil, err
	}
	if _, err := os.Stat(dir); err != nil {
		return nil, err
	}
	if _, err := folder.Read(d.own(), folderVersion); err != nil {
		return nil, err
	}
	found, err := d.records()
	if err != nil {
		return nil, err
	}
	entries := make([]Entry, 0, len(found))
	for _, s := range found {
		if s.complete || exists(d.partial(s.Key)) {
			e := Entry{Key: s.Key, Path: d.path(s.Key), Size: s.Size, Complete: s.complete, LastUsed: s.lastUsed}
			if exists(d.treeDir(s.Key)) {
				tree, _ := readTree(e.Path) // A damaged tree shows as an empty folder.
				e.Path, e.Size, e.Complete = d.folderPath(s.Key), tree.Info().Bytes, exists(d.folderPath(s.Key))
			}
			entries = append(entries, e)
		}
	}
	return sortEntries(entries), nil
}

func sortEntries(entries []Entry) []Entry {
	slices.SortFunc(entries, func(a, b Entry) int { return strings.Compare(a.Key.String(), b.Key.String()) })
	return entries
}
