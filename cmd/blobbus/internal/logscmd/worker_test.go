package logscmd

import (
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"
)

func TestStdinIsKeptAfterStdoutCloses(t *testing.T) {
	r, closed := io.Pipe()
	require.NoError(t, r.Close())
	var kept strings.Builder
	input := iotest.OneByteReader(strings.NewReader("one\ntwo\n"))
	require.NoError(t, workerTee(input, &kept, closed))
	require.Equal(t, "one\ntwo\n", kept.String())
}
