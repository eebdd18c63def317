package logship_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"

	"github.com/blobbus/blobbus/bus/embedded"
	"github.com/blobbus/blobbus/logship"
	"github.com/blobbus/blobbus/objectstore"
	"github.com/blobbus/blobbus/objectstore/server"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// install starts NATS and a BlobServer in this process, and makes a folder of logs.
func install() (blobs *objectstore.Client, dir string, stop func()) {
	base, err := os.MkdirTemp("", "logship")
	check(err)
	dir = filepath.Join(base, "logs")
	check(os.Mkdir(dir, 0o700))
	check(os.WriteFile(filepath.Join(dir, "app.log"), []byte("INFO started\nERROR order 7 failed\nINFO retrying\n"), 0o600))
	broker, err := embedded.Start(embedded.Config{Dir: filepath.Join(base, "data")})
	check(err)
	nc, err := broker.Connect()
	check(err)
	blobServer, err := server.Start(context.Background(), nc, server.Config{})
	check(err)
	blobs, err = objectstore.New(nc)
	check(err)
	return blobs, dir, func() {
		check(blobServer.Close())
		nc.Close()
		check(broker.Close())
		check(os.RemoveAll(base))
	}
}

func Example() {
	ctx := context.Background()
	blobs, dir, stop := install()
	defer stop()

	// On the worker:
	agent, err := logship.StartAgent(ctx, blobs, logship.Config{Name: "w1", Dirs: []string{dir}, LastWords: 256 << 10})
	check(err)
	defer agent.Close()

	// Anywhere else:
	logs := logship.NewClient(blobs)
	for batch, err := range logs.Search(ctx, logship.AllWorkers, "", `order \d+`) {
		check(err)
		for _, line := range batch.Lines {
			fmt.Println(batch.Worker, batch.File.Name, line.Number, line.Text)
		}
	}
	// Output: w1 app.log 2 ERROR order 7 failed
}

func ExampleBuffer() {
	ctx := context.Background()
	blobs, _, stop := install()
	defer stop()

	stdout := logship.NewBuffer(8 << 20)
	logger := slog.New(slog.NewJSONHandler(io.MultiWriter(stdout, os.Stderr), nil))
	agent, err := logship.StartAgent(ctx, blobs, logship.Config{Name: "w2", Stdout: stdout, LastWords: 256 << 10})
	check(err)

	logger.Info("shutting down")
	check(agent.Close())

	page, err := logship.NewClient(blobs).Page(ctx, "w2", "stdout")
	check(err)
	fmt.Println(len(page.Lines), "line; last words:", page.File.LastWords)
	// Output: 1 line; last words: true
}

func ExampleClient_Follow() {
	ctx := context.Background()
	blobs, dir, stop := install()
	defer stop()
	agent, err := logship.StartAgent(ctx, blobs, logship.Config{Name: "w1", Dirs: []string{dir}})
	check(err)
	defer agent.Close()

	for batch, err := range logship.NewClient(blobs).Follow(ctx, "w1", "app.log", logship.WithTail(1)) {
		check(err)
		if len(batch.Lines) > 0 {
			fmt.Println(batch.Lines[0].Text)
			break // Leaving the loop stops the worker's side too.
		}
	}
	// Output: INFO retrying
}

func ExampleNewHandler() {
	blobs, dir, stop := install()
	defer stop()
	agent, err := logship.StartAgent(context.Background(), blobs, logship.Config{Name: "w1", Dirs: []string{dir}})
	check(err)
	defer agent.Close()

	mux := http.NewServeMux()
	mux.Handle("/ops/", http.StripPrefix("/ops", logship.NewHandler(logship.NewClient(blobs))))

	response := httptest.NewRecorder()
	mux.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/ops/taskmanagers/w1/logs/app.log", nil))
	fmt.Print(response.Body)
	// Output:
	// INFO started
	// ERROR order 7 failed
	// INFO retrying
}
