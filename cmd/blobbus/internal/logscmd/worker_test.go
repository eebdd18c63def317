package logscmd

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestStdinIsKeptAfterStdoutCloses(t *testing.T) {
	r, closed := io.Pipe()
	require.NoError(t, r.Close())
	var kept strings.Builder
	input := io.MultiReader(strings.NewReader("one\n"), strings.NewReader("two\n"))
	require.NoError(t, workerTee(input, &kept, closed))
	require.Equal(t, "one\ntwo\n", kept.String())
}
