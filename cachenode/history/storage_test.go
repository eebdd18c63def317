package history

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"
)

// conformance is the suite that every backend passes. reopen closes the backend
// and opens it again.
var conformance = map[string]func(t *testing.T, b backend, reopen func() backend){
	"a key is a value and a parent at once": func(t *testing.T, b backend, _ func() backend) {
		put(t, b, "p/a", "p/a/b", "p/a.json", "p/a.json/c")
		requireValues(t, b, "p/a", "p/a/b", "p/a.json", "p/a.json/c")
		require.NoError(t, b.Delete("p/a"))
		_, err := b.Get("p/a")
		require.ErrorIs(t, err, errNoKey)
		requireValues(t, b, "p/a/b")
	},
	"a never matches ab": func(t *testing.T, b backend, _ func() backend) {
		neighbours := []string{"jobs/a", "jobs/ab/x", "jobs/a0/x", "jobs/a./x", "jobs/a-/x", "jobs/A/x", "jobs/b/x"}
		put(t, b, append(neighbours, "jobs/a/x", "jobs/a/y/z")...)
		require.ElementsMatch(t, []string{"jobs/a/x", "jobs/a/y/z"}, scan(t, b, "jobs/a"))
		require.NoError(t, b.DeletePrefix("jobs/a"))
		require.ElementsMatch(t, neighbours, scan(t, b, "jobs"))
	},
	"any text is a key": func(t *testing.T, b backend, _ func() backend) {
		keys := []string{
			"p/..", "p/../../x", "p/.", `p/a\b`, "p/%41", "p/A", "p/a", "p/a+/b", "p/con", "p/com1/x", "p/c:", "p/a b?",
			"p/" + strings.Repeat("é", 150) + "/x", "p/" + strings.Repeat("x", maxName), "p/" + strings.Repeat("x", maxName) + "nul",
		}
		put(t, b, keys...)
		requireValues(t, b, keys...)
		require.ElementsMatch(t, keys, scan(t, b, "p"))
		require.NoError(t, b.DeletePrefix("p"))
		require.Empty(t, scan(t, b, "p"))
	},
	"deleting nothing succeeds": func(t *testing.T, b backend, _ func() backend) {
		require.NoError(t, b.Delete("a/b"))
		require.NoError(t, b.DeletePrefix("a"))
		require.Empty(t, scan(t, b, "a"))
	},
	"an empty value is a value": func(t *testing.T, b backend, _ func() backend) {
		require.NoError(t, b.Put("a/b", nil))
		value, err := b.Get("a/b")
		require.NoError(t, err)
		require.Empty(t, value)
	},
	"a scan stops at the caller's error": func(t *testing.T, b backend, _ func() backend) {
		put(t, b, "a/1", "a/2")
		calls, stop := 0, errors.New("stop")
		require.ErrorIs(t, b.ScanPrefix("a", func(string, []byte) error { calls++; return stop }), stop)
		require.Equal(t, 1, calls)
	},
	"random changes match a map, across restarts": func(t *testing.T, b backend, reopen func() backend) {
		random, model := rand.New(rand.NewPCG(8, 8)), map[string]string{}
		for step := range 600 {
			key := "r"
			for range 1 + random.IntN(3) {
				key += "/" + []string{"a", "ab", "b"}[random.IntN(3)]
			}
			switch op := random.IntN(10); {
			case step%200 == 199:
				b = reopen()
			case op < 7:
				model[key] = fmt.Sprint(step)
				require.NoError(t, b.Put(key, []byte(model[key])))
			case op < 9:
				delete(model, key)
				require.NoError(t, b.Delete(key))
			default:
				maps.DeleteFunc(model, func(k, _ string) bool { return strings.HasPrefix(k, key+"/") })
				require.NoError(t, b.DeletePrefix(key))
			}
			if step%20 == 19 {
				got := map[string]string{}
				require.NoError(t, b.ScanPrefix("r", func(key string, value []byte) error {
					got[key] = string(value)
					return nil
				}))
				require.Equal(t, model, got)
			}
		}
	},
}

func put(t *testing.T, b backend, keys ...string) {
	for _, key := range keys {
		require.NoError(t, b.Put(key, []byte("value of "+key)))
	}
}

func requireValues(t *testing.T, b backend, keys ...string) {
	for _, key := range keys {
		value, err := b.Get(key)
		require.NoError(t, err, key)
		require.Equal(t, "value of "+key, string(value))
	}
}

func TestStorageConformance(t *testing.T) {
	for storage, open := range backends() {
		for name, test := range conformance {
			t.Run(string(storage)+"/"+name, func(t *testing.T) {
				t.Parallel()
				parent := t.TempDir()
				var b backend
				reopen := func() backend {
					if b != nil {
						require.NoError(t, b.Close())
					}
					var err error
					b, err = open(filepath.Join(parent, "storage"), slog.New(slog.DiscardHandler))
					require.NoError(t, err)
					return b
				}
				test(t, reopen(), reopen)
				require.NoError(t, b.Close())
				outside, err := os.ReadDir(parent)
				require.NoError(t, err)
				require.Len(t, outside, 1)
			})
		}
	}
}

func TestPebbleScanReportsADamagedTable(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	b, err := openPebble(dir, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	defer b.Close()
	put(t, b, "a/1", "a/2")
	require.NoError(t, b.(pebbleDB).db.Flush())
	tables, err := filepath.Glob(filepath.Join(dir, "*.sst"))
	require.NoError(t, err)
	table, err := os.OpenFile(tables[0], os.O_WRONLY, 0)
	require.NoError(t, err)
	_, err = table.WriteString("damage")
	require.NoError(t, errors.Join(err, table.Close()))
	require.Error(t, b.ScanPrefix("a", func(string, []byte) error { return nil }))
}

func TestPebbleOnAFullDiskRefusesChangesAndStillServes(t *testing.T) {
	t.Parallel()
	dir, log := t.TempDir(), slog.New(slog.DiscardHandler)
	var full atomic.Bool
	b, err := openPebbleOn(errorfs.Wrap(vfs.Default, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if full.Load() && op.Kind == errorfs.OpFileWrite {
			return syscall.ENOSPC
		}
		return nil
	})), dir, log)
	require.NoError(t, err)
	put(t, b, "a/1")
	require.NoError(t, b.(pebbleDB).db.LogData(nil, pebble.Sync))

	full.Store(true)
	require.Eventually(t, func() bool { return b.Put("b/1", nil) != nil }, time.Minute, time.Millisecond)
	err = b.DeletePrefix("a")
	require.ErrorIs(t, err, syscall.ENOSPC)
	require.ErrorContains(t, err, "restart the node")
	requireValues(t, b, "a/1")
	require.NoError(t, b.Close())

	b, err = openPebble(dir, log)
	require.NoError(t, err)
	defer b.Close()
	put(t, b, "a/2")
	requireValues(t, b, "a/1", "a/2")
}
