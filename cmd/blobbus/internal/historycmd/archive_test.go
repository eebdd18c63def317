package historycmd

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/logship"
)

func TestTailKeepsTheLastWholeLinesThatFit(t *testing.T) {
	lines := []logship.Line{{Text: "one"}, {Text: "two"}, {Text: "three"}}
	for room, want := range map[int]string{5: "", 9: "three\n", 10: "two\nthree\n", 99: "one\ntwo\nthree\n"} {
		require.Equal(t, want, archiveTail(lines, room))
	}
}
