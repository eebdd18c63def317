package state

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/objectstore"
)

func errorOf[T any](_ T, err error) error { return err }

func requireInvalid(t *testing.T, err error, text string) {
	t.Helper()
	require.ErrorIs(t, err, objectstore.ErrInvalid)
	require.ErrorContains(t, err, text)
}

func TestBadConfigNamesItsField(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	for text, cfg := range map[string]Config{
		"Dir":        {},
		"Memory":     {Dir: dir, Memory: 128},
		"Keep":       {Dir: dir, Keep: maxKeep + 1},
		"LeaseTTL":   {Dir: dir, LeaseTTL: 60},
		"BlobClient": {Dir: dir, From: 3},
	} {
		requireInvalid(t, errorOf(Open(t.Context(), nil, cfg)), text)
	}
	requireInvalid(t, errorOf(open(t, nil, Config{}).Checkpoint(t.Context(), nil)), "BlobClient")
}

func TestFolderOfOthersIsLeftAlone(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	theirs := filepath.Join(dir, "db", "accounts")
	check(os.Mkdir(filepath.Dir(theirs), 0o700))
	check(os.WriteFile(theirs, nil, 0o600))
	requireInvalid(t, errorOf(Open(t.Context(), nil, Config{Dir: dir})), "holds other files")
	require.FileExists(t, theirs)
	require.ErrorContains(t, errorOf(Open(t.Context(), nil, Config{Dir: theirs})), theirs)

	dir = filepath.Join(t.TempDir(), "new", "état 1")
	s := open(t, nil, Config{Dir: dir})
	requireInvalid(t, errorOf(Open(t.Context(), nil, Config{Dir: dir})), "in use")
	check(s.Close())
	open(t, nil, Config{Dir: dir})
}

func TestTypesThatWouldLoseDataAreRefused(t *testing.T) {
	t.Parallel()
	s := open(t, nil, Config{})
	type hidden struct{ _, _ int }
	type skipped struct {
		A int `msgpack:"-"`
	}
	requireInvalid(t, errorOf(NewValue[hidden, int](s, "a")), "leave out the field")
	requireInvalid(t, errorOf(NewValue[skipped, int](s, "a")), "leave out the field A")
	requireInvalid(t, errorOf(NewValue[*int, int](s, "a")), "no single encoding")
	requireInvalid(t, errorOf(NewList[any, int](s, "a")), "no single encoding")
	requireInvalid(t, errorOf(NewMap[int, [2]float64, int](s, "a")), "no single encoding")
	requireInvalid(t, errorOf(NewValue[int, []*hidden](s, "a")), "store nothing")
	requireInvalid(t, errorOf(NewValue[int, struct{ H hidden }](s, "a")), "store nothing")
	requireInvalid(t, errorOf(NewReducing[int, int](s, "a", nil)), "reduce function")
	requireInvalid(t, errorOf(NewJoin[int, int, int](s, "a", nil)), "emit")
	requireInvalid(t, errorOf(NewValue[int, int](s, "")), "needs a name")

	v := must(NewValue[string, any](s, "a"))
	requireInvalid(t, errorOf(NewList[int, int](s, "a")), "already declared")
	requireInvalid(t, v.Set(strings.Repeat("k", maxKeySize), 1), "over the limit")
	require.ErrorContains(t, v.Set("k", func() {}), `encode a value of state "a"`)
	require.NoError(t, v.Set("k", "a refused write leaves the store usable"))
}

func roundTrip[K comparable, V any](t *testing.T, s *Store, key K, value V) {
	t.Helper()
	v := must(NewValue[K, V](s, strings.Repeat("x", len(s.declared)+1)))
	check(v.Set(key, value))
	require.Equal(t, []K{key}, collect(v.Keys()))
	got, found, err := v.Get(key)
	require.NoError(t, err)
	require.True(t, found)
	require.Equal(t, value, got)
}

func TestKeysAndValuesOfManyTypes(t *testing.T) {
	t.Parallel()
	type window struct {
		User  string
		Start int64
	}
	type tree struct{ Children []*tree }
	type id uint16
	s := open(t, nil, Config{})
	roundTrip(t, s, window{"é/\x00", -5}, tree{Children: []*tree{{}}})
	roundTrip(t, s, [16]byte{1, 0xff}, []byte{})
	roundTrip(t, s, [2]id{1, 300}, map[string]float64{"a": 1.5})
	roundTrip(t, s, netip.MustParseAddr("192.0.2.1"), time.Unix(1e9, 5))
	roundTrip(t, s, time.Unix(1e9, 0), &window{Start: 1})
	roundTrip(t, s, struct{}{}, (*window)(nil))
	roundTrip(t, s, true, struct{}{})
	roundTrip[uint64, any](t, s, 1<<63, "text")
	roundTrip[int8, any](t, s, -128, nil)
}

func TestValuesAreCopiedInAndOut(t *testing.T) {
	t.Parallel()
	v := must(NewValue[int, []byte](open(t, nil, Config{}), "v"))
	given := []byte("abc")
	check(v.Set(1, given))
	given[0] = 'x'
	maybe(v.Get(1)).([]byte)[1] = 'y'
	require.Equal(t, []byte("abc"), maybe(v.Get(1)))
}

type jsonCodec struct{}

func (jsonCodec) Marshal(v any) ([]byte, error)      { return json.Marshal(v) }
func (jsonCodec) Unmarshal(data []byte, v any) error { return json.Unmarshal(data, v) }

func TestCodecEncodesValuesAlsoInCompactions(t *testing.T) {
	t.Parallel()
	s := open(t, nil, Config{DisableCache: true})
	r := must(NewReducing[int](s, "r", Sum[int], WithCodec(jsonCodec{})))
	check(errors.Join(r.Add(1, 120), r.Add(1, 3)))
	compact(t, s)
	require.Equal(t, []byte("\x03123"), maybe(s.engine.get(must(r.keyed.prefix(1)))))
	require.Equal(t, 123, maybe(r.Get(1)))
}

func TestLoopMayChangeTheMapButNotCloseTheStore(t *testing.T) {
	t.Parallel()
	s := open(t, nil, Config{})
	m := must(NewMap[string, int, int](s, "m"))
	for i := range 5 {
		check(m.Set("k", i, i))
	}
	for e, err := range m.All("k") {
		check(errors.Join(err, m.Delete("k", e.Key), m.Set("k", 10+e.Key, 0), m.Set("another key", e.Key, 0)))
	}
	require.ElementsMatch(t, []Entry[int, int]{{10, 0}, {11, 0}, {12, 0}, {13, 0}, {14, 0}}, collect(m.All("k")))
	for _, err := range m.Keys() {
		check(err)
		requireInvalid(t, s.Close(), "being read")
		break
	}

	check(s.Close())
	require.ErrorIs(t, m.Set("k", 1, 1), ErrClosed)
	require.ErrorIs(t, errorOf(NewValue[int, int](s, "v")), ErrClosed)
	require.ErrorIs(t, errorOf(s.Checkpoint(t.Context(), nil)), ErrClosed)
	require.PanicsWithValue(t, ErrClosed, func() { collect(m.All("k")) })
	require.PanicsWithValue(t, ErrClosed, func() { collect(m.Keys()) })
	require.Zero(t, s.Stats())
}

func TestDamagedTableStopsTheStore(t *testing.T) {
	t.Parallel()
	s := open(t, nil, Config{DisableCache: true})
	v := must(NewValue[int, string](s, "v"))
	check(v.Set(1, "the only copy"))
	toTables(s)
	for _, path := range must(filepath.Glob(filepath.Join(s.dir.db(), "*.sst"))) {
		// In place, since Pebble may be reading the table's statistics.
		table := must(os.OpenFile(path, os.O_WRONLY, 0))
		must(table.WriteAt([]byte("ugly"), int64(bytes.Index(must(os.ReadFile(path)), []byte("only")))))
		check(table.Close())
	}
	_, _, err := v.Get(1)
	require.ErrorContains(t, err, "checksum mismatch")
	require.ErrorContains(t, v.Set(2, ""), "resume from its last checkpoint")
}
