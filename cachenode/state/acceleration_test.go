package state

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func written(s *Store) uint64 {
	snapshot := s.engine.db.NewSnapshot()
	defer snapshot.Close()
	return uint64(s.engine.db.Metrics().Snapshots.EarliestSeqNum)
}

func TestPrefixFilterSkipsTablesOfTheLastLevel(t *testing.T) {
	t.Parallel()
	for _, disable := range []bool{false, true} {
		s := open(t, nil, Config{DisablePrefixFilter: disable})
		m := must(NewMap[int, int, int](s, "m"))
		for key := 0; key <= 400; key += 2 {
			check(m.Set(key, 1, key))
			check(m.Set(key, 2, key))
		}
		compact(t, s)
		metrics := s.engine.db.Metrics()
		require.Equal(t, metrics.Total().TablesCount, metrics.Levels[6].TablesCount)

		for key := range 400 {
			require.Len(t, collect(m.All(key)), 2*(1-key%2))
		}
		if skipped := s.Stats().TablesSkipped; disable {
			require.Zero(t, skipped)
		} else {
			require.InDelta(t, 200, skipped, 15)
		}
	}
}

func TestPrefixesOrderKeysAsPebbleRequires(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	keys := make([][]byte, 5000)
	for i := range keys {
		for range random.IntN(9) {
			keys[i] = append(keys[i], []byte{0, 1, 2, 3, 0x80, 0xff}[random.IntN(6)])
		}
	}
	slices.SortFunc(keys, bytes.Compare)
	for i, key := range keys {
		keys[i] = key[:prefixLen(key)]
		require.Equal(t, len(keys[i]), prefixLen(keys[i]))
	}
	require.True(t, slices.IsSortedFunc(keys, bytes.Compare))
}

func TestCacheGathersTheUpdatesToAHotKey(t *testing.T) {
	t.Parallel()
	s := open(t, nil, Config{})
	v, r, l := must(NewValue[int, int](s, "v")), must(NewReducing[int](s, "r", Sum[int])), must(NewList[int, int](s, "l"))
	before := written(s)
	for i := range 1000 {
		check(v.Set(1, i))
		check(r.Add(1, i))
		check(l.Append(1, i))
	}
	require.Equal(t, before, written(s))
	check(s.flush())
	require.Equal(t, before+3, written(s))
	require.Equal(t, 999*500, maybe(r.Get(1)))
}

func TestCacheIsBoundedStepsAsideAndComesBack(t *testing.T) {
	t.Parallel()
	s := open(t, nil, Config{})
	scattered, steady := must(NewValue[int, int](s, "scattered")), must(NewValue[int, int](s, "steady"))
	update := func(v *Value[int, int], key int) {
		n, _, err := v.Get(key)
		check(err)
		check(v.Set(key, n+1))
		require.LessOrEqual(t, s.cache.size, minMemory/8)
	}

	for key := range admissionWindow - 1 {
		update(scattered, key)
	}
	before := s.Stats()
	require.Zero(t, before.CacheBypasses)
	require.Greater(t, before.CacheBytes, int64(minMemory/10))
	for key := range 1000 {
		update(scattered, admissionWindow+key)
		update(steady, key%10)
	}
	after := s.Stats()
	require.EqualValues(t, 1000, after.CacheBypasses, "only the scattered state is turned away")
	require.EqualValues(t, 990, after.CacheHits-before.CacheHits)

	for i := range admissionWindow {
		update(scattered, -1-i%16)
	}
	require.False(t, scattered.keyed.admission.bypass)
	require.Equal(t, admissionWindow/16, maybe(scattered.Get(-1)))
	require.Len(t, collect(scattered.Keys()), admissionWindow-1+1000+16)
}

func TestCacheKeepsKeysWithOneHashApart(t *testing.T) {
	t.Parallel()
	s := open(t, nil, Config{})
	v := must(NewValue[int, string](s, "v"))
	check(v.Set(1, "one"))
	var hash uint64
	for hash = range s.cache.index {
	}
	check(s.cache.add(hash, true, opSet, must(v.keyed.prefix(2)), must(v.values.encode("two"))))
	require.Equal(t, "one", maybe(v.Get(1)))
	require.Equal(t, "two", maybe(v.Get(2)))
}

func TestMergeAddsWithoutReading(t *testing.T) {
	t.Parallel()
	for _, disable := range []bool{false, true} {
		s := open(t, nil, Config{DisableCache: true, DisableMerge: disable})
		r, l := must(NewReducing[int](s, "r", Sum[int])), must(NewList[int, int](s, "l"))
		for i := range 3 {
			check(r.Add(1, i))
			check(l.Append(1, i))
		}
		require.Equal(t, disable, s.engine.value != nil, "whether anything was read")
		require.Equal(t, 3, maybe(r.Get(1)))
		require.Equal(t, []int{0, 1, 2}, must(l.Get(1)))
	}
}

func TestReadsDoNotFoldTheSameOperandsForEver(t *testing.T) {
	t.Parallel()
	s := open(t, nil, Config{DisableCache: true})
	r := must(NewReducing[int](s, "r", Sum[int]))
	for i := range 500 {
		check(r.Add(1, 1))
		require.Equal(t, i+1, maybe(r.Get(1)))
	}
	require.Less(t, r.shared.operands.Load(), int64(500*longChain))
}

func TestCompactionFoldsOperandsOnlyOfDeclaredStates(t *testing.T) {
	t.Parallel()
	for _, declared := range []bool{true, false} {
		s := open(t, nil, Config{DisableCache: true})
		r := must(NewReducing[int](s, "r", Sum[int]))
		s.engine.merger.reducers.Clear()
		if declared {
			s.engine.merger.reducers.Store(r.keyed.space, r.shared)
		}
		for range 100 {
			check(r.Add(1, 1))
		}
		compact(t, s)
		frames := maybe(s.engine.get(must(r.keyed.prefix(1)))).([]byte)
		require.Equal(t, declared, len(frames) == 2)
		require.Equal(t, 100, maybe(r.Get(1)))
	}
}

func TestPanicInReduceReachesTheReaderNotTheCompaction(t *testing.T) {
	t.Parallel()
	s := open(t, nil, Config{DisableCache: true})
	r := must(NewReducing[int](s, "r", func(a, b int) int { return a / b }))
	check(r.Add(1, 1))
	check(r.Add(1, 0))
	compact(t, s)
	require.Panics(t, func() { _, _, _ = r.Get(1) })
}

func TestMergerIsLinearInOlderOperands(t *testing.T) {
	var m merger
	var frames []byte
	operand := []byte("ab")
	allocations := testing.AllocsPerRun(1, func() {
		ops := must(m.pebble().Merge([]byte{0, 0}, []byte("z")))
		for range 100_000 {
			check(ops.MergeOlder(operand))
		}
		frames, _, _ = ops.Finish(true)
	})
	require.Equal(t, strings.Repeat("ab", 100_000)+"z", string(frames))
	require.Less(t, allocations, 1000.0)
}
