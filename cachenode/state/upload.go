package state

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore"
)

// transfers is how many tables are put, held or fetched at once.
const transfers = 8

// upload makes lease hold every table of the snapshot, and an index of them.
func (s *Store) upload(ctx context.Context, lease *objectstore.Lease, x index) (checkpoint, error) {
	var sent atomic.Int64
	err := eachTable(ctx, x.Tables, func(ctx context.Context, t *table) error {
		if held, err := s.holdTable(ctx, lease, t); held || err != nil {
			return err
		}
		sent.Add(t.Size)
		return s.putTable(ctx, lease, t)
	})
	// Even a failed attempt spares the next one the tables that it put.
	s.rememberUploads(x.Tables)
	if err != nil {
		return checkpoint{}, err
	}

	data, err := bus.Marshal(x)
	if err != nil {
		return checkpoint{}, err
	}
	info, err := s.remote.blobs.PutBytes(ctx, s.remote.job, data, putOptions(lease, "checkpoint index")...)
	if err != nil {
		return checkpoint{}, fmt.Errorf("put its index: %w", err)
	}
	c := checkpoint{Index: info.Key.String(), Lease: lease.ID()}
	c.Size, c.Sent = info.Size, info.Size+sent.Load()
	for _, t := range x.Tables {
		c.Size += t.Size
	}
	return c, nil
}

// rememberUploads notes each table's blob by file name, which an open Pebble
// never uses twice.
func (s *Store) rememberUploads(tables []table) {
	s.uploaded = make(map[string]objectstore.Key, len(tables))
	for _, t := range tables {
		s.uploaded[t.Name] = t.Blob
	}
}

// holdTable reports false if the table has to be put, for the first time or
// because its blob has been deleted or lost.
func (s *Store) holdTable(ctx context.Context, lease *objectstore.Lease, t *table) (bool, error) {
	if t.Blob.IsZero() {
		return false, nil
	}
	info, err := s.remote.blobs.Hold(ctx, t.Blob, holdName(lease), objectstore.WithLease(lease))
	if errors.Is(err, objectstore.ErrNotFound) || errors.Is(err, objectstore.ErrLost) {
		return false, nil
	}
	return !info.Lost, err
}

func (s *Store) putTable(ctx context.Context, lease *objectstore.Lease, t *table) error {
	f, err := os.Open(filepath.Join(s.dir.snapshot(), t.Name))
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := s.remote.blobs.Put(ctx, s.remote.job, f, putOptions(lease, t.Name)...)
	if err == nil {
		t.Blob = info.Key
	}
	return err
}

func holdName(lease *objectstore.Lease) string { return "checkpoint-" + lease.ID() }

func putOptions(lease *objectstore.Lease, label string) []objectstore.PutOption {
	return []objectstore.PutOption{objectstore.WithHold(holdName(lease)), objectstore.WithLease(lease), objectstore.WithLabel(label)}
}

// eachTable calls fn for several tables at once, and stops at the first error.
func eachTable(ctx context.Context, tables []table, fn func(context.Context, *table) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(transfers)
	for i := range tables {
		group.Go(func() error {
			err := ctx.Err()
			if err == nil {
				err = fn(ctx, &tables[i])
			}
			if err != nil {
				return fmt.Errorf("table %s: %w", tables[i].Name, err)
			}
			return nil
		})
	}
	return group.Wait()
}
