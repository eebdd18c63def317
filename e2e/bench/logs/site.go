package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/blobbus/blobbus/bus/embedded"
	"github.com/blobbus/blobbus/e2e/internal/proc"
	"github.com/blobbus/blobbus/objectstore"
)

// A site is the processes under test, and the log that they serve.
type site struct {
	proc.Site
	log             *sample
	stock           jetstream.ObjectStore
	console, worker *child
	page            string
}

func startSite(ctx context.Context, size int64) (s *site, err error) {
	s = &site{}
	if err := s.StartNATS(1, embedded.Config{}); err != nil {
		return s, err
	}
	binary, err := proc.Build(s.Dir)
	if err != nil {
		return s, err
	}
	logs := filepath.Join(s.Dir, "logs")
	if s.log, err = writeSample(filepath.Join(logs, "app.log"), size); err != nil {
		return s, err
	}
	if s.console, err = startChild(ctx, binary, "serve", "--server", s.URL, "--http", "127.0.0.1:0"); err != nil {
		return s, err
	}
	s.page = strings.TrimSuffix(regexp.MustCompile(`http://[^\s"]+`).FindString(s.console.ready), "/")
	s.worker, err = startChild(ctx, binary, "worker", "--server", s.URL, "--name", "w", "--logs", logs)
	return s, err
}

func (s *site) stop() {
	s.worker.stop()
	s.console.stop()
	s.Close()
}

// settle waits until earlier uploads have gone, so that no trial shares them.
func (s *site) settle(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for left := true; left; time.Sleep(50 * time.Millisecond) {
		left = false
		for _, err := range s.Blobs.List(ctx, objectstore.InJob("logs")) {
			if left = true; err != nil {
				return fmt.Errorf("wait for uploads to be released: %w", err)
			}
		}
	}
	return s.resetStock(ctx)
}

type child struct {
	*exec.Cmd
	ready string // the line in which it said so
}

func startChild(ctx context.Context, binary string, args ...string) (*child, error) {
	c := &child{Cmd: exec.CommandContext(ctx, binary, args...)}
	stderr, err := c.StderrPipe()
	if err == nil {
		err = c.Start()
	}
	if err != nil {
		return nil, err
	}
	var said strings.Builder
	for lines := bufio.NewScanner(stderr); lines.Scan(); said.WriteString(lines.Text() + "\n") {
		if c.ready = lines.Text(); strings.Contains(c.ready, "msg=ready") {
			go func() { _, _ = io.Copy(io.Discard, stderr) }()
			return c, nil
		}
	}
	c.stop()
	return nil, fmt.Errorf("blobbus %s did not start: %s", args[0], &said)
}

func (c *child) stop() {
	if c != nil {
		_ = c.Process.Kill() // Its folder goes next.
		_ = c.Wait()
	}
}
