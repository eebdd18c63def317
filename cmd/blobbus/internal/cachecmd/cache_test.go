package cachecmd

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/cachenode"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/cli"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/terminal"
)

func TestWarmFailsUnlessEveryWorkerIsReady(t *testing.T) {
	var out strings.Builder
	a := &cli.App{Streams: terminal.Streams{Stdout: &out}}
	report := []cachenode.Readiness{{Node: "w1", Files: 1, Bytes: 2048}, {Node: "w2", Err: errors.New("no room")}}
	require.NoError(t, printReadiness(a, report[:1], false))
	require.EqualError(t, printReadiness(a, report, false), "1 of 2 workers are not ready")
	require.Regexp(t, `w1 +1 +2.0 KiB +ready\nw2 .* failed: no room`, out.String())
}
