// Playground runs a server and two workers whose logs keep growing, so that
// there is something to click through in the console. "make run" starts it.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"sync"
	"syscall"
)

var readyLine = regexp.MustCompile(`msg=ready .*nats=(\S+) .*http=(\S+)`)

func main() {
	log.SetFlags(0)
	if len(os.Args) < 2 {
		log.Fatal("usage: playground BLOBBUS [FLAGS FOR SERVE]")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, os.Args[1], os.Args[2:]); err != nil && ctx.Err() == nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, blobbus string, serveFlags []string) error {
	dir, err := os.MkdirTemp("", "blobbus-playground-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	serve := exec.Command(blobbus, append([]string{"serve", "--data", filepath.Join(dir, "data")}, serveFlags...)...)
	logs, err := serve.StderrPipe()
	if err != nil {
		return err
	}
	if err := serve.Start(); err != nil {
		return err
	}
	defer stop(serve)
	natsURL, consoleURL, err := awaitReady(logs)
	if err != nil {
		return err
	}
	client := func(args ...string) *exec.Cmd {
		cmd := exec.Command(blobbus, append(args, "--server", natsURL, "--log-level", "warn")...)
		cmd.Stderr = os.Stderr
		return cmd
	}

	var writers sync.WaitGroup
	defer writers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for name, asJSON := range map[string]bool{"worker-1": false, "worker-2": true} {
		logDir := filepath.Join(dir, name, "logs")
		if err := os.MkdirAll(logDir, 0o755); err != nil {
			return err
		}
		file, err := os.Create(filepath.Join(logDir, "render.log"))
		if err != nil {
			return err
		}
		writers.Go(func() {
			defer file.Close()
			writeLog(ctx, file, asJSON)
		})
		worker := client("worker", "--name", name, "--logs", logDir, "--cache", filepath.Join(dir, name, "cache"))
		if err := worker.Start(); err != nil {
			return err
		}
		defer stop(worker)
	}
	if err := client("put", "--job", "playground", blobbus).Run(); err != nil {
		return fmt.Errorf("put a first artifact: %w", err)
	}

	fmt.Printf("\nConsole:  %s\nCommands: %s --server %s logs worker-1 --follow\nCtrl-C stops everything and removes its data.\n",
		consoleURL, blobbus, natsURL)
	<-ctx.Done()
	return nil
}

// awaitReady passes serve's log on to stderr, and returns when it is ready.
func awaitReady(logs io.Reader) (natsURL, consoleURL string, err error) {
	for lines := bufio.NewScanner(io.TeeReader(logs, os.Stderr)); lines.Scan(); {
		if m := readyLine.FindStringSubmatch(lines.Text()); m != nil {
			go func() { _, _ = io.Copy(os.Stderr, logs) }() // ends with serve
			return m[1], m[2], nil
		}
	}
	return "", "", errors.New(`the server did not start; if a port is taken, try: make run ARGS="--listen 127.0.0.1:0 --http 127.0.0.1:0"`)
}

func stop(cmd *exec.Cmd) {
	if cmd.Process.Signal(syscall.SIGTERM) != nil { // as on Windows
		_ = cmd.Process.Kill()
	}
	_ = cmd.Wait()
}
