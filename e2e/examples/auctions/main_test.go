package main

import (
	"bufio"
	"bytes"
	"context"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/e2e/examples/auctions/nexmark"
	"github.com/blobbus/blobbus/objectstore/blobtest"
	"github.com/blobbus/blobbus/objectstore/server"
)

// asProgram makes the test binary run as the example itself.
const asProgram = "AUCTIONS_AS_PROGRAM"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
		return
	}
	m.Run()
}

type process struct {
	*exec.Cmd
	stdout bytes.Buffer
	stderr *bufio.Scanner
}

func start(t *testing.T, in *blobtest.Installation, args ...string) *process {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	p := &process{Cmd: exec.CommandContext(ctx, os.Args[0], args...)}
	p.Env = append(os.Environ(), asProgram+"=1", "NATS_URL="+in.URL(), "GORACE=atexit_sleep_ms=0")
	p.Stdout = &p.stdout
	stderr, err := p.StderrPipe()
	require.NoError(t, err)
	p.stderr = bufio.NewScanner(stderr)
	require.NoError(t, p.Start())
	t.Cleanup(func() {
		cancel()
		_ = p.Wait()
	})
	return p
}

func (p *process) expect(t *testing.T, text string) {
	t.Helper()
	var lines []string
	for p.stderr.Scan() {
		if lines = append(lines, p.stderr.Text()); strings.Contains(p.stderr.Text(), text) {
			return
		}
	}
	t.Fatalf("the process ended without saying %q:\n%s", text, strings.Join(lines, "\n"))
}

func TestKilledWorkerResumesElsewhereWithTheExactAnswer(t *testing.T) {
	t.Parallel()
	in := blobtest.Start(t, blobtest.WithServer(server.Config{Retention: 100 * time.Millisecond}))
	js, err := createStream(t.Context(), in.Conn)
	require.NoError(t, err)
	events := slices.Collect(nexmark.Generate(300, 2900, true))
	newWorker := func() *process { return start(t, in, "work", "-every", "1000", "-dir", t.TempDir()) }
	// killAfter kills the worker once it has been sent events that no checkpoint holds.
	killAfter := func(worker *process, sequence uint64) {
		stream, err := js.Stream(t.Context(), streamName)
		require.NoError(t, err)
		require.Eventually(t, func() bool {
			var delivered uint64
			for info := range stream.ListConsumers(t.Context()).Info() {
				delivered = max(delivered, info.Delivered.Stream)
			}
			return delivered == sequence
		}, time.Minute, 10*time.Millisecond)
		require.NoError(t, worker.Process.Kill())
		require.Error(t, worker.Wait())
		require.Empty(t, worker.stdout.String())
	}

	require.NoError(t, publish(t.Context(), js, slices.Values(events[:1900])))
	worker := newWorker()
	worker.expect(t, "starting after event 0")
	worker.expect(t, "checkpoint 1 after event 1000:")
	killAfter(worker, 1900)

	require.NoError(t, publish(t.Context(), js, slices.Values(events[1900:2900])))
	worker = newWorker()
	worker.expect(t, "starting after event 1000")
	worker.expect(t, "checkpoint 2 after event 2000:")
	killAfter(worker, 2900)

	require.NoError(t, publish(t.Context(), js, slices.Values(events[2900:])))
	_, err = js.Publish(t.Context(), endSubject, nil)
	require.NoError(t, err)
	worker = newWorker()
	worker.expect(t, "starting after event 2000")
	worker.expect(t, "checkpoint 3 after event 3000:")
	require.NoError(t, worker.Wait())

	want := nexmark.Expected(slices.Values(events))
	require.Len(t, want, 5)
	require.Equal(t, report(want), worker.stdout.String())

	require.NoError(t, in.Blobs.FinishJob(t.Context(), "auctions"))
	in.WaitEmpty()
}

func TestFeedAndWorkPrintTheSameAnswer(t *testing.T) {
	t.Parallel()
	in := blobtest.Start(t)
	early := start(t, in, "work", "-dir", t.TempDir())
	early.expect(t, `has "auctions feed" run?`)
	require.Error(t, early.Wait())

	feeder := start(t, in, "feed", "-events", "1200")
	require.NoError(t, feeder.Wait())
	worker := start(t, in, "work", "-dir", t.TempDir())
	require.NoError(t, worker.Wait())
	require.Contains(t, feeder.stdout.String(), "category 10: ")
	require.Equal(t, feeder.stdout.String(), worker.stdout.String())

	start(t, in, "feed").expect(t, "was fed before")
}
