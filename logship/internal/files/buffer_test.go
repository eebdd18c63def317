package files

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func contentOf(t *testing.T, src *source) string {
	data, err := readUpTo(src.raw, src.Start, src.Size)
	require.NoError(t, err)
	return string(data)
}

func TestBufferKeepsTheLatestWholeLines(t *testing.T) {
	const size = 1000
	b := &Buffer{Size: size}
	var all strings.Builder
	for i := range 500 {
		line := fmt.Sprintln("line", i, strings.Repeat("x", i%40))
		all.WriteString(line)
		n, err := b.Write([]byte(line))
		require.NoError(t, err)
		require.Len(t, line, n)

		src := b.snapshot(locale{})
		require.Equal(t, all.String()[src.Start:], contentOf(t, src))
		require.True(t, src.Start == 0 || all.String()[src.Start-1] == '\n')
		require.LessOrEqual(t, src.Size, int64(size))
		require.GreaterOrEqual(t, src.Size, int64(min(all.Len(), size*8/10)))
	}
}

func TestSnapshotOutlivesTheBytesBeingOverwritten(t *testing.T) {
	b := &Buffer{Size: 64}
	fmt.Fprint(b, "first\n")
	src := b.snapshot(locale{})
	fmt.Fprint(b, strings.Repeat("y", 10_000))
	require.Equal(t, "first\n", contentOf(t, src))
	require.Equal(t, strings.Repeat("y", int(b.snapshot(locale{}).Size)), contentOf(t, b.snapshot(locale{})))
}

func TestZeroBufferWorks(t *testing.T) {
	var b Buffer
	require.Empty(t, contentOf(t, b.snapshot(locale{})))
	fmt.Fprint(&b, "hello\n")
	require.Equal(t, "hello\n", contentOf(t, b.snapshot(locale{})))
}
