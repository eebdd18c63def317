package state

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore"
)

var writeFixture = flag.Bool("write-fixture", false, "write the fixture of this format version, if there is none")

type fixtureKey struct {
	User string
	Day  int
}

type fixtureStates struct {
	value *Value[fixtureKey, fixtureKey]
	m     *Map[string, int, string]
	list  *List[int, string]
	sum   *Reducing[string, int64]
	join  *Join[int, string, string]
	pairs []string
}

func declareFixture(s *Store) *fixtureStates {
	f := &fixtureStates{
		value: must(NewValue[fixtureKey, fixtureKey](s, "value")),
		m:     must(NewMap[string, int, string](s, "map")),
		list:  must(NewList[int, string](s, "list")),
		sum:   must(NewReducing[string](s, "sum", Sum[int64])),
	}
	f.join = must(NewJoin(s, "join", func(_ int, l, r string) error {
		f.pairs = append(f.pairs, l+r)
		return nil
	}))
	return f
}

// saveFixture writes a manifest and its blobs, with operands in two tables.
func saveFixture(t *testing.T, dir string) {
	in := install(t)
	s := open(t, in.Blobs, Config{Job: "fixture", Keep: 1})
	f := declareFixture(s)
	for i := range 100 {
		check(f.m.Set("big", i, fmt.Sprint(i*i*i, " is a cube, and this text is here to be compressed")))
	}
	check(errors.Join(f.value.Set(fixtureKey{"a", 1}, fixtureKey{"b", 2}), f.m.Set("m", 1, "one"), f.m.Set("m", 2, "two"),
		f.list.Append(-1, "x"), f.sum.Add("s", 40), f.join.AddLeft(7, "L")))
	must(s.Checkpoint(t.Context(), nil))
	check(errors.Join(f.m.Delete("m", 2), f.list.Append(-1, "y"), f.sum.Add("s", 2), f.join.AddRight(7, "R")))
	must(s.Checkpoint(t.Context(), Position{"EVENTS": 12}))

	check(os.MkdirAll(filepath.Dir(dir), 0o755))
	check(os.Mkdir(dir, 0o755))
	check(os.WriteFile(filepath.Join(dir, "manifest"), must(in.Blobs.Manifest(t.Context(), "fixture", "state/default")).Value, 0o644))
	for _, key := range blobsOf(t, in.Blobs, readManifest(t, in.Blobs, "fixture").Checkpoints[0]) {
		check(os.WriteFile(filepath.Join(dir, key.Name()), must(in.Blobs.Get(t.Context(), key)), 0o644))
	}
}

// loadFixture stores a fixture as it is, but for the lease, which has to be a live one.
func loadFixture(t *testing.T, blobs *objectstore.Client, dir string) {
	lease := must(blobs.NewLease(t.Context(), 1<<40))
	for _, path := range must(filepath.Glob(filepath.Join(dir, "artifact-*"))) {
		must(blobs.PutBytes(t.Context(), "fixture", must(os.ReadFile(path)), putOptions(lease, "")...))
	}
	value := must(os.ReadFile(filepath.Join(dir, "manifest")))
	var m manifest
	check(bus.Unmarshal(value, &m))
	value = bytes.Replace(value, must(bus.Marshal(m.Checkpoints[0].Lease)), must(bus.Marshal(lease.ID())), 1)
	must(blobs.SetManifest(t.Context(), "fixture", "state/default", objectstore.Manifest{Value: value, Leases: []string{lease.ID()}}))
}

func TestCheckpointOfFormat1IsRestored(t *testing.T) {
	t.Parallel()
	if *writeFixture {
		saveFixture(t, fmt.Sprint("testdata/v", formatVersion))
	}
	in := install(t)
	loadFixture(t, in.Blobs, "testdata/v1")
	s := open(t, in.Blobs, Config{Job: "fixture"})
	f := declareFixture(s)
	require.Equal(t, Position{"EVENTS": 12}, s.Position())
	require.Equal(t, fixtureKey{"b", 2}, maybe(f.value.Get(fixtureKey{"a", 1})))
	require.Equal(t, []Entry[int, string]{{1, "one"}}, collect(f.m.All("m")))
	require.Len(t, collect(f.m.All("big")), 100)
	require.Equal(t, []string{"x", "y"}, must(f.list.Get(-1)))
	require.Equal(t, int64(42), maybe(f.sum.Get("s")))
	for range 2 {
		check(errors.Join(f.join.AddLeft(7, "l"), f.join.AddRight(7, "r"), f.join.Flush()))
	}
	require.ElementsMatch(t, []string{"lR", "Lr", "lr", "lR", "lr", "Lr", "lr", "lr"}, f.pairs)
	require.EqualValues(t, 3, must(s.Checkpoint(t.Context(), nil)).ID)
}

func TestUnknownManifestIsRefusedAndLeftUntouched(t *testing.T) {
	t.Parallel()
	in := install(t)
	for name, c := range map[string]struct {
		value []byte
		want  error
	}{
		"newer":   {must(bus.Marshal(map[string]any{"format": formatVersion + 1, "checkpoints": "now a string"})), bus.ErrVersion},
		"foreign": {must(bus.Marshal(map[string]any{"owner": "another program"})), bus.ErrInvalid},
		"garbage": {[]byte{0xc1}, bus.ErrInvalid},
	} {
		before := must(in.Blobs.SetManifest(t.Context(), "", "state/"+name, objectstore.Manifest{Value: c.value}))
		require.ErrorIs(t, errorOf(Open(t.Context(), in.Blobs, Config{Dir: t.TempDir(), Name: name})), c.want, name)
		require.ErrorIs(t, errorOf(Checkpoints(t.Context(), in.Blobs, "", name)), c.want, name)
		require.Equal(t, before.Version, must(in.Blobs.Manifest(t.Context(), "", "state/"+name)).Version)
	}
}

func TestNewerFolderIsRefusedAndLeftUntouched(t *testing.T) {
	t.Parallel()
	s := open(t, nil, Config{})
	check(s.Close())
	check(os.Rename(filepath.Join(s.dir.path, "blobbus-state.v1"), filepath.Join(s.dir.path, "blobbus-state.v2")))
	before := must(filepath.Glob(filepath.Join(s.dir.db(), "*")))
	require.ErrorIs(t, errorOf(Open(t.Context(), nil, Config{Dir: s.dir.path})), bus.ErrVersion)
	require.Equal(t, before, must(filepath.Glob(filepath.Join(s.dir.db(), "*"))))
}

func TestIndexOfNewerFormatOrWithStrangeFilesIsRefused(t *testing.T) {
	t.Parallel()
	decode := func(x index) error { return errorOf(decodeIndex(must(bus.Marshal(x)), "the index")) }
	require.ErrorIs(t, decode(index{Format: formatVersion + 1}), bus.ErrVersion)
	requireInvalid(t, decode(index{Format: formatVersion, Files: map[string][]byte{"../MANIFEST-1": nil}}), "not one of Pebble's")
	key := must(objectstore.ParseKey(fmt.Sprintf("job/artifact-%064d", 0)))
	requireInvalid(t, decode(index{Format: formatVersion, Tables: []table{{Name: "sub/1.sst", Blob: key}}}), "not one of Pebble's")
}
