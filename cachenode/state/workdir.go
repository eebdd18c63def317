package state

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/gofrs/flock"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore"
)

// formatVersion covers the working folder, the manifest, the index, and the
// keys and values in the tables.
const formatVersion = 1

// markerPrefix, with a version, names the file that shows a folder to be ours
// and carries its lock. The file is empty, so a crash cannot leave half of it.
const markerPrefix = "blobbus-state.v"

// A workDir is a Store's folder, locked against other processes.
type workDir struct {
	path string
	lock *flock.Flock
}

func (d *workDir) db() string       { return filepath.Join(d.path, "db") }
func (d *workDir) snapshot() string { return filepath.Join(d.path, "snapshot") }

// lockWorkDir refuses a folder with anyone else's files, since Open deletes
// what the checkpoint does not name.
func lockWorkDir(path string) (*workDir, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = os.MkdirAll(path, 0o700)
	}
	if err != nil {
		return nil, fmt.Errorf("use %s for state: %w", path, err)
	}
	var marked bool
	var foreign string
	for _, e := range entries {
		suffix, ours := strings.CutPrefix(e.Name(), markerPrefix)
		version, _ := strconv.Atoi(suffix)
		switch {
		case ours && version > formatVersion:
			return nil, errNewer("the folder "+path, version)
		case ours && version == formatVersion:
			marked = true
		case e.Name() != "lost+found" && !strings.HasPrefix(e.Name(), "."):
			foreign = e.Name()
		}
	}
	if foreign != "" && !marked {
		return nil, invalidf("%s holds other files, such as %q: give the state an empty folder of its own", path, foreign)
	}

	d := &workDir{path: path, lock: flock.New(filepath.Join(path, markerPrefix+strconv.Itoa(formatVersion)))}
	locked, err := d.lock.TryLock()
	if err != nil {
		return nil, fmt.Errorf("use %s for state: %w", path, err)
	}
	if !locked {
		return nil, invalidf("%s is in use by another state store: close that one or choose another folder", path)
	}
	return d, nil
}

// prune empties the database's folder of all but the named tables.
func (d *workDir) prune(tables map[string]objectstore.Key) error {
	if err := errors.Join(os.RemoveAll(d.snapshot()), os.MkdirAll(d.db(), 0o700)); err != nil {
		return err
	}
	entries, err := os.ReadDir(d.db())
	if err != nil {
		return err
	}
	for _, e := range entries {
		if _, keep := tables[e.Name()]; !keep || !e.Type().IsRegular() {
			if err := os.RemoveAll(filepath.Join(d.db(), e.Name())); err != nil {
				return err
			}
		}
	}
	return nil
}

func errNewer(what string, version int) error {
	return bus.Errorf(bus.ErrVersion, "%s has state format %d, and this program knows only %d: upgrade its Blobbus library", what, version, formatVersion)
}
