package main

import (
	"bytes"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/bus/embedded"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/cli"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/terminal"
	"github.com/blobbus/blobbus/objectstore/blobtest"
	"github.com/blobbus/blobbus/objectstore/server"
)

func TestRequestTimeoutLeavesOutTheStoring(t *testing.T) {
	t.Parallel()
	const timeout = 500 * time.Millisecond
	in := blobtest.Start(t, blobtest.WithNATS(embedded.Config{MaxPayload: 64 << 10}),
		blobtest.WithServer(server.Config{Observe: func(o server.Observation) {
			if o.Op == "commit" {
				time.Sleep(timeout + 100*time.Millisecond)
			}
		}}))
	silent := must(in.Conn.SubscribeSync("silent"))
	require.NoError(t, in.Conn.Flush())

	var stderr strings.Builder
	a := &cli.App{Streams: terminal.Streams{Stdin: bytes.NewReader(make([]byte, 100<<10)), Stdout: io.Discard, Stderr: &stderr}}
	require.Equal(t, cli.ExitFailure, a.Run(t.Context(), newRoot(a), []string{"request", "silent", "-", "--server", in.URL(), "--timeout", timeout.String()}))
	require.Contains(t, stderr.String(), "no reply on silent")
	require.NoError(t, in.Conn.Flush())
	requests, _, err := silent.Pending()
	require.NoError(t, err)
	require.Equal(t, 1, requests)
}
