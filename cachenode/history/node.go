package history

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/blobbus/blobbus/cachenode/internal/folder"
	"github.com/blobbus/blobbus/objectstore"
)

// A node keeps everything in one subfolder of Config.Dir. folderVersion covers
// its layout and the catalog's keys and records.
const (
	folderName    = "blobbus-history"
	folderVersion = 1
)

// Config says where a [Node] unpacks archives and how long they stay.
type Config struct {
	// Dir is required. The node uses its subfolder blobbus-history alone, and
	// rebuilds that if it is deleted or Storage changes.
	Dir string
	// Storage is File by default.
	Storage Storage

	// MaxArchives keeps only so many archives, those that ended last, and MaxAge
	// only those that ended so recently. An application and its jobs count as
	// one. The rest are deleted from the store, and so from every node. Zero
	// sets no limit.
	MaxArchives int
	MaxAge      time.Duration

	// Logger hears of archives that come, go or cannot be read. Nil is silent.
	Logger *slog.Logger
}

// Node serves the stored archives over HTTP. It is safe for concurrent use.
type Node struct {
	catalog  *catalog
	follower *follower
	unlock   func() error

	using  sync.RWMutex // read-held while a request uses the storage
	closed bool
}

// Open starts a node. It serves at once what it had unpacked before, with or
// without NATS, and catches up with the store in the background.
func Open(blobs *objectstore.Client, cfg Config) (*Node, error) {
	cfg.Storage = cmp.Or(cfg.Storage, File)
	cfg.Logger = cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler))
	switch {
	case cfg.Dir == "":
		return nil, invalid("a history node needs a folder: set Config.Dir")
	case backends()[cfg.Storage] == nil:
		return nil, invalid("unknown storage %q: use %q or %q", cfg.Storage, File, Pebble)
	case cfg.MaxArchives < 0 || cfg.MaxAge < 0:
		return nil, invalid("MaxArchives and MaxAge cannot be negative: 0 sets no limit")
	}
	dir := filepath.Join(cfg.Dir, folderName)
	unlock, err := folder.Lock(dir, folder.Format{Version: folderVersion, Namespace: blobs.Bus().Namespace()})
	if errors.Is(err, folder.ErrLocked) {
		return nil, fmt.Errorf("%s: %w: give each history node a folder of its own", cfg.Dir, err)
	}
	if err != nil {
		return nil, err
	}
	n := &Node{unlock: unlock}
	if n.catalog, err = openStorage(dir, cfg); err != nil {
		return nil, errors.Join(err, unlock())
	}
	if n.follower, err = follow(blobs, n.catalog, cfg); err != nil {
		return nil, errors.Join(err, n.catalog.storage.Close(), unlock())
	}
	return n, nil
}

// openStorage opens the chosen backend and deletes what any other has left.
func openStorage(dir string, cfg Config) (*catalog, error) {
	for other := range backends() {
		if other != cfg.Storage {
			if err := os.RemoveAll(filepath.Join(dir, string(other))); err != nil {
				return nil, err
			}
		}
	}
	dir = filepath.Join(dir, string(cfg.Storage))
	storage, err := backends()[cfg.Storage](dir, cfg.Logger)
	if err != nil {
		return nil, err
	}
	c, err := openCatalog(storage)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("read %s: %w; it is rebuilt if you delete it", dir, err), storage.Close())
	}
	return c, nil
}

// Sync returns once the node serves what the store held when it was called, with
// the retention applied. The error names each archive that could not be loaded;
// the others are served all the same.
func (n *Node) Sync(ctx context.Context) error {
	return n.follower.sync(ctx)
}

// Current returns nil if the node is following the store, and otherwise why it
// may lack archives. It makes one small call to a BlobServer.
func (n *Node) Current(ctx context.Context) error {
	// Any key will do: "not found" is an answer too.
	key, _ := objectstore.ParseKey(fmt.Sprintf("%s/artifact-%064d", archiveJob, 0))
	if _, err := n.follower.mirror.blobs.Stat(ctx, key); err != nil && !errors.Is(err, objectstore.ErrNotFound) {
		return err
	}
	if behind := n.follower.behind.Load(); behind != nil {
		return *behind
	}
	return nil
}

// Close stops the node and frees its folder. Later requests get status 503.
func (n *Node) Close() error {
	n.using.Lock()
	defer n.using.Unlock()
	if n.closed {
		return nil
	}
	n.closed = true
	return errors.Join(n.follower.stop(), n.catalog.storage.Close(), n.unlock())
}
