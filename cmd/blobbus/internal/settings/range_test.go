package settings

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRangesIncludeBothEnds(t *testing.T) {
	for text, want := range map[string][2]int64{
		"0-0": {0, 1}, "10-19": {10, 10}, " 10 – 19 ": {10, 10}, "bytes=10-19": {10, 10}, "1KiB-": {1024, 976},
		"1999-5000": {1999, 1}, "-5": {1995, 5}, "-1MB": {0, 2000}, "0-9223372036854775807": {0, 2000},
	} {
		var r Range
		require.NoError(t, r.Set(text), text)
		offset, length, err := r.Within(2000)
		require.NoError(t, err, text)
		require.Equal(t, want, [2]int64{offset, length}, text)
	}
	var r Range
	for _, text := range []string{"", "-", "5", "9-3", "-0", "1-2-3", "0-1,5-6", "a-b"} {
		require.Error(t, r.Set(text), text)
	}
	require.NoError(t, r.Set("2000-"))
	_, _, err := r.Within(2000)
	require.ErrorContains(t, err, "only 2000 bytes")
}

func FuzzRangeStaysInside(f *testing.F) {
	f.Add("1KiB-2KiB", int64(1500))
	f.Add("-9223372036854775807", int64(0))
	f.Add("0-", int64(1<<63-1))
	f.Fuzz(func(t *testing.T, text string, size int64) {
		var r Range
		if size < 0 || r.Set(text) != nil {
			return
		}
		if offset, length, err := r.Within(size); err == nil {
			require.True(t, offset >= 0 && length >= 0 && length <= size-offset, "%d+%d of %d", offset, length, size)
		}
	})
}
