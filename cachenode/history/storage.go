package history

import (
	"errors"
	"log/slog"
)

// Storage names a way to keep unpacked archives on disk.
type Storage string

// The storage backends.
const (
	// File keeps each document in a file of its own.
	File Storage = "file"
	// Pebble keeps all documents in a few compressed files.
	Pebble Storage = "pebble"
)

// backend is an open Storage. It is safe for concurrent use on different keys.
//
// A key is a path of non-empty segments. A prefix is whole segments and matches
// the keys below it: "a" matches "a/b", and neither "a" nor "ab/c". Writes are
// not synced and a crash may tear the last ones; the catalog detects both.
type backend interface {
	// Get returns a value that the caller owns, or errNoKey.
	Get(key string) ([]byte, error)
	Put(key string, value []byte) error
	// Delete and DeletePrefix succeed when there is nothing to delete.
	Delete(key string) error
	DeletePrefix(prefix string) error
	// ScanPrefix calls each in no fixed order, until it fails. value is valid
	// during the call only.
	ScanPrefix(prefix string, each func(key string, value []byte) error) error
	Close() error
}

var errNoKey = errors.New("no such key")

// backends is the one place that tells the backends apart.
func backends() map[Storage]func(dir string, log *slog.Logger) (backend, error) {
	return map[Storage]func(string, *slog.Logger) (backend, error){
		File:   openFiles,
		Pebble: openPebble,
	}
}
