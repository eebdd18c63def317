package state

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/objectstore"
)

func TestJoinScansTheOtherSideOncePerBatch(t *testing.T) {
	t.Parallel()
	for disable, wantScans := range map[bool]int64{false: 2, true: 100} {
		s := open(t, nil, Config{DisableJoinCache: disable})
		var sum int
		j := must(NewJoin(s, "j", func(_, left, right int) error {
			sum += left * right
			return nil
		}))
		check(j.AddLeft(0, 1))
		check(j.AddLeft(1, 1000))
		check(j.Flush())
		before := s.Stats().JoinScans
		for i := range 100 {
			check(j.AddRight(i%2, 1))
		}
		check(j.Flush())
		require.Equal(t, 50*1001, sum)
		require.Equal(t, wantScans, s.Stats().JoinScans-before)
	}
}

func TestJoinBatchIsBoundedAndAHotKeyOutgrowsIt(t *testing.T) {
	t.Parallel()
	s := open(t, nil, Config{})
	var pairs int
	record := strings.Repeat("x", 1000)
	j := must(NewJoin(s, "j", func(_, _ int, right string) error {
		require.Equal(t, record, right)
		pairs++
		return nil
	}))
	for range 1000 {
		check(j.AddRight(7, record))
		require.LessOrEqual(t, j.size, minMemory/8)
	}
	check(j.AddLeft(7, 0))
	check(j.Flush())
	require.Equal(t, 1000, pairs)
}

func TestCheckpointFlushesJoinsThatFeedEachOther(t *testing.T) {
	t.Parallel()
	in := install(t)
	declare := func(s *Store) (first, second *Join[int, string, string], out *List[int, string]) {
		out = must(NewList[int, string](s, "out"))
		second = must(NewJoin(s, "second", func(key int, l, r string) error { return out.Append(key, l+r) }))
		first = must(NewJoin(s, "first", func(key int, l, r string) error { return second.AddLeft(key, l+r) }))
		return first, second, out
	}
	s := open(t, in.Blobs, Config{})
	first, second, _ := declare(s)
	check(errors.Join(second.AddRight(1, "c"), first.AddLeft(1, "a"), first.AddRight(1, "b")))
	must(s.Checkpoint(t.Context(), nil))

	_, _, out := declare(open(t, in.Blobs, Config{}))
	require.Equal(t, []string{"abc"}, must(out.Get(1)))
}

func TestHalfAppliedBatchIsNeverCheckpointed(t *testing.T) {
	t.Parallel()
	in := install(t)
	errEmit := errors.New("no")
	for name, c := range map[string]struct {
		emit func(*Store, *Join[int, int, int]) error
		want error
	}{
		"error":      {func(*Store, *Join[int, int, int]) error { return errEmit }, errEmit},
		"panic":      {func(*Store, *Join[int, int, int]) error { panic(errEmit) }, objectstore.ErrInvalid},
		"own join":   {func(_ *Store, j *Join[int, int, int]) error { return j.AddLeft(1, 1) }, objectstore.ErrInvalid},
		"close":      {func(s *Store, _ *Join[int, int, int]) error { return s.Close() }, objectstore.ErrInvalid},
		"checkpoint": {func(s *Store, _ *Join[int, int, int]) error { _, err := s.Checkpoint(t.Context(), nil); return err }, objectstore.ErrInvalid},
	} {
		s := open(t, in.Blobs, Config{})
		var j *Join[int, int, int]
		j = must(NewJoin(s, "j", func(_, _, _ int) error { return c.emit(s, j) }))
		check(errors.Join(j.AddLeft(1, 1), j.AddRight(1, 1)))
		require.Panics(t, func() { check(j.Flush()) }, name)

		_, err := s.Checkpoint(t.Context(), nil)
		require.ErrorIs(t, err, c.want, name)
	}
	require.Empty(t, must(Checkpoints(t.Context(), in.Blobs, "", "")))
}
