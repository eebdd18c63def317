package embedded

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
	"github.com/moby/sys/atomicwriter"
	"github.com/nats-io/nats-server/v2/server"
)

const (
	lockFile        = "node.lock"
	identityFile    = "node.json"
	identityVersion = 1
)

// lockFolder keeps a second server out, which nats-server does not do itself.
func lockFolder(dir string) (*flock.Flock, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("cannot use %s as the data folder: %w", dir, err)
	}
	lock := flock.New(filepath.Join(dir, lockFile))
	switch locked, err := lock.TryLock(); {
	case err != nil:
		return nil, fmt.Errorf("cannot use %s as the data folder: %w", dir, err)
	case !locked:
		return nil, fmt.Errorf("another server is using the data folder %s: stop it, or choose another folder", dir)
	}
	return lock, nil
}

// An identity records whose data a folder holds. A node drops the streams that
// its cluster has not assigned to it, so data must never come back under
// another name, or be carried from a single server into a cluster.
type identity struct {
	Version int    `json:"version"`
	Node    string `json:"node,omitempty"` // empty for a single server
}

// identify names a cluster node that has no name, and checks that the data
// folder is this server's.
func identify(opts *server.Options) (identity, error) {
	dir := opts.StoreDir
	saved, err := loadIdentity(dir)
	if err != nil {
		return identity{}, err
	}
	self := identity{Version: identityVersion}
	if opts.Cluster.Port != 0 {
		host, _ := os.Hostname()
		self.Node = cmp.Or(opts.ServerName, saved.Node, fmt.Sprintf("%s-%d", host, opts.Cluster.Port))
		opts.ServerName = self.Node
	}
	switch {
	case saved.Version == 0 || saved == self:
		return self, nil
	case saved.Node == "":
		return self, fmt.Errorf("%s holds a single server's data, which a cluster would discard: give the node an empty folder, and copy the data with \"blobbus migrate\"", dir)
	case self.Node == "":
		return self, fmt.Errorf("%s holds the data of cluster node %q: start it with its cluster settings, or choose another folder", dir, saved.Node)
	}
	return self, fmt.Errorf("%s holds the data of cluster node %q, not %q: keep the name, or choose another folder", dir, saved.Node, self.Node)
}

// loadIdentity returns the zero identity for a new folder.
func loadIdentity(dir string) (saved identity, err error) {
	path := filepath.Join(dir, identityFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return saved, nil
	} else if err != nil {
		return saved, err
	}
	// A later version's other fields may not decode, so its number counts first.
	switch err := json.Unmarshal(data, &saved); {
	case saved.Version > identityVersion:
		return saved, fmt.Errorf("%s has format version %d and this release knows %d: upgrade Blobbus", path, saved.Version, identityVersion)
	case err != nil || saved.Version < 1:
		return saved, fmt.Errorf("%s is damaged or another program's: choose another folder, or remove the file if this is the node's own data", path)
	}
	return saved, nil
}

// save writes the identity once, whole or not at all.
func (id identity) save(dir string) error {
	path := filepath.Join(dir, identityFile)
	if _, err := os.Stat(path); err == nil {
		return nil
	}
	data, err := json.Marshal(id)
	if err != nil {
		return err
	}
	return atomicwriter.WriteFile(path, append(data, '\n'), 0o644)
}
