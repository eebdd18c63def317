// Package folder gives one process at a time the use of a versioned folder.
package folder

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
	"github.com/moby/sys/atomicwriter"

	"github.com/blobbus/blobbus/bus"
)

// ErrLocked means that another process uses the folder.
var ErrLocked = errors.New("the folder is in use")

const (
	formatFile = "format.json"
	lockFile   = "lock"
)

// Format says what a folder holds and who used it last.
type Format struct {
	Version   int    `json:"version"`
	Namespace string `json:"namespace"`
	PID       int    `json:"pid"`
	Node      string `json:"node,omitempty"`
}

// Read returns the format of dir, and refuses one that is newer than version.
// A folder that was never used has the zero Format.
func Read(dir string, version int) (Format, error) {
	var f Format
	path := filepath.Join(dir, formatFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return f, nil
	}
	if err != nil {
		return f, err
	}
	if err := json.Unmarshal(data, &f); err != nil || f.Version < 1 {
		return f, fmt.Errorf("%s is damaged: delete the folder, whose contents can be fetched again", path)
	}
	if f.Version > version {
		return f, bus.Errorf(bus.ErrVersion, "%s has format %d and this release reads up to %d: upgrade Blobbus or use another folder", dir, f.Version, version)
	}
	return f, nil
}

// Lock creates dir if need be, locks it and records want as its format. The
// lock lasts until unlock is called or the process ends, however it ends.
func Lock(dir string, want Format) (unlock func() error, err error) {
	// Look before locking, so that a newer release's folder gains no file.
	if _, err := Read(dir, want.Version); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	// Readable, so that another user learns that the folder is in use.
	lock := flock.New(filepath.Join(dir, lockFile), flock.SetPermissions(0o644))
	locked, err := lock.TryLock()
	if err != nil {
		return nil, fmt.Errorf("lock %s: %w", dir, err)
	}
	defer func() {
		if err != nil {
			_ = lock.Close()
		}
	}()
	have, err := Read(dir, want.Version)
	switch {
	case err != nil:
		return nil, err
	case have.Version != 0 && have.Namespace != want.Namespace:
		return nil, bus.Errorf(bus.ErrInvalid, "%s belongs to namespace %q, not %q: use another folder", dir, have.Namespace, want.Namespace)
	case !locked && have.PID != 0:
		return nil, fmt.Errorf("%w by process %d", ErrLocked, have.PID)
	case !locked:
		return nil, ErrLocked
	}
	want.PID = os.Getpid()
	data, err := json.Marshal(want)
	if err != nil {
		return nil, err
	}
	// Other processes find a cache by the Node written here. Without one, the
	// folder is usable even if its disk is too full for this write.
	if err := atomicwriter.WriteFile(filepath.Join(dir, formatFile), append(data, '\n'), 0o644); err != nil && want.Node != "" {
		return nil, err
	}
	return lock.Close, nil
}
