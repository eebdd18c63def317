package state

import (
	"context"
	"os"
	"path/filepath"
)

// snapshot freezes the state in the snapshot folder and returns its index, in
// which the tables that have not been put have no Blob.
func (s *Store) snapshot(ctx context.Context) (index, error) {
	if err := s.flush(); err != nil {
		return index{}, err
	}
	x, err := s.takeSnapshot(ctx)
	if err != nil {
		return x, err
	}
	// A burst of writes, such as a first load, leaves compactions due that would
	// have the next checkpoints send most of the state again. When this one has
	// to send most of it anyway, compact first. If the last one was mostly new too,
	// the writes are always that heavy and compacting would gain nothing.
	previous := s.mostlyNew
	s.mostlyNew = mostlyNew(x.Tables)
	if previous || !s.mostlyNew {
		return x, nil
	}
	if err := s.engine.compact(ctx); err != nil {
		return x, err
	}
	return s.takeSnapshot(ctx)
}

func mostlyNew(tables []table) bool {
	var fresh, known int64
	for _, t := range tables {
		if t.Blob.IsZero() {
			fresh += t.Size
		} else {
			known += t.Size
		}
	}
	return fresh > known
}

func (s *Store) takeSnapshot(ctx context.Context) (index, error) {
	x := index{Format: formatVersion, Catalog: s.catalog, Files: map[string][]byte{}}
	if err := s.engine.snapshot(ctx, s.dir.snapshot()); err != nil {
		return x, err
	}
	entries, err := os.ReadDir(s.dir.snapshot())
	if err != nil {
		return x, err
	}
	for _, e := range entries {
		if filepath.Ext(e.Name()) != ".sst" {
			if x.Files[e.Name()], err = os.ReadFile(filepath.Join(s.dir.snapshot(), e.Name())); err != nil {
				return x, err
			}
			continue
		}
		info, err := e.Info()
		if err != nil {
			return x, err
		}
		x.Tables = append(x.Tables, table{Name: e.Name(), Blob: s.uploaded[e.Name()], Size: info.Size()})
	}
	return x, nil
}
