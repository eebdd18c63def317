package state

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/blobbus/blobbus/objectstore"
)

// restore takes over the state and makes the working folder match its checkpoint.
func (s *Store) restore(ctx context.Context) error {
	if s.remote.blobs == nil {
		return s.dir.prune(nil)
	}
	// Take over before fetching, or the worker being replaced could commit a later
	// checkpoint than the one this worker goes on from, and release that one.
	m, err := s.remote.takeOver(ctx, s.cfg.From)
	if err != nil {
		return err
	}
	c, found := m.find(s.cfg.From)
	if !found {
		return s.dir.prune(nil)
	}
	switch err := s.fetch(ctx, c); {
	case errors.Is(err, objectstore.ErrNotFound), errors.Is(err, objectstore.ErrLost), errors.Is(err, objectstore.ErrCorrupt):
		return fmt.Errorf("checkpoint %d of %v is not whole (set Config.From to another of %v, or finish the job to start afresh): %w", c.ID, s.remote, m.ids(), err)
	case err != nil:
		return fmt.Errorf("restore checkpoint %d of %v: %w", c.ID, s.remote, err)
	}
	s.position = c.Position
	s.cfg.Logger.Info("checkpoint restored", "job", s.remote.job, "name", s.remote.name, "id", c.ID, "size", c.Size)
	return nil
}

func (s *Store) fetch(ctx context.Context, c checkpoint) error {
	key, err := objectstore.ParseKey(c.Index)
	if err != nil {
		return err
	}
	data, err := s.remote.blobs.Get(ctx, key)
	if err != nil {
		return err
	}
	x, err := decodeIndex(data, "its index")
	if err != nil {
		return err
	}
	s.catalog = x.Catalog
	s.rememberUploads(x.Tables)
	if err := s.dir.prune(s.uploaded); err != nil {
		return err
	}
	if err := eachTable(ctx, x.Tables, s.fetchTable); err != nil {
		return err
	}
	for name, data := range x.Files {
		if err := os.WriteFile(filepath.Join(s.dir.db(), name), data, 0o600); err != nil {
			return err
		}
	}
	return nil
}

// fetchTable keeps a file from an earlier run only if its digest is right, so
// neither a crash nor another job's table of the same name can mislead it.
func (s *Store) fetchTable(ctx context.Context, t *table) error {
	path := filepath.Join(s.dir.db(), t.Name)
	if hasBytesOf(path, t.Blob) {
		return nil
	}
	r, err := s.remote.blobs.Open(ctx, t.Blob)
	if err != nil {
		return err
	}
	defer r.Close()
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, r)
	return errors.Join(err, f.Close())
}

func hasBytesOf(path string, blob objectstore.Key) bool {
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, f)
	want, ok := blob.Digest()
	return err == nil && ok && [sha256.Size]byte(hash.Sum(nil)) == want
}
