package state

import (
	"maps"
	"regexp"
	"slices"

	"github.com/blobbus/blobbus/objectstore"
)

// An index is the blob that describes one checkpoint.
type index struct {
	Format  int     `msgpack:"format"`
	Catalog catalog `msgpack:"catalog"`
	Tables  []table `msgpack:"tables"`
	// Files are Pebble's other files, which are small and seldom the same twice.
	Files map[string][]byte `msgpack:"files"`
}

// A table is one of Pebble's table files, which never change.
type table struct {
	Name string          `msgpack:"name"`
	Blob objectstore.Key `msgpack:"blob"`
	Size int64           `msgpack:"size"`
}

var pebbleFileName = regexp.MustCompile(`^(\d+\.(sst|log)|(MANIFEST|OPTIONS)-\d+|marker\.[\w.-]+)$`)

func decodeIndex(data []byte, what string) (index, error) {
	var x index
	if err := decodeVersioned(data, what, &x); err != nil {
		return x, err
	}
	names := slices.Collect(maps.Keys(x.Files))
	for _, t := range x.Tables {
		names = append(names, t.Name)
	}
	for _, name := range names {
		if !pebbleFileName.MatchString(name) {
			return x, invalidf("%s names the file %q, which is not one of Pebble's", what, name)
		}
	}
	if x.Catalog.States == nil {
		x.Catalog.States = map[string]declaration{}
	}
	return x, nil
}
