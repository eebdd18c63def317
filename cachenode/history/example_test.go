package history_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"

	"github.com/blobbus/blobbus/bus/embedded"
	"github.com/blobbus/blobbus/cachenode/history"
	"github.com/blobbus/blobbus/objectstore"
	"github.com/blobbus/blobbus/objectstore/server"
)

func Example() {
	ctx := context.Background()
	blobs, dir, stop := install()
	defer stop()

	job := map[string]any{"jid": "run-42", "name": "nightly", "state": "FINISHED"}
	archive, err := history.Put(ctx, blobs, map[string]any{
		"/jobs/overview":      map[string]any{"jobs": []any{job}},
		"/jobs/run-42":        job,
		"/jobs/run-42/result": map[string]int{"rows": 1200},
	})
	if err != nil {
		log.Fatal(err)
	}

	node, err := history.Open(blobs, history.Config{Dir: dir, Storage: history.Pebble})
	if err != nil {
		log.Fatal(err)
	}
	defer node.Close()
	mux := http.NewServeMux()
	mux.Handle("/history/", http.StripPrefix("/history", node))

	check(node.Sync(ctx))
	answer := httptest.NewRecorder()
	mux.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/history/jobs/"+archive.ID+"/result", nil))
	fmt.Println(answer.Body)
	// Output: {"rows":1200}
}

// install starts NATS and a BlobServer in this process, with a scratch folder.
func install() (blobs *objectstore.Client, dir string, stop func()) {
	dir, err := os.MkdirTemp("", "example")
	check(err)
	natsd, err := embedded.Start(embedded.Config{Dir: filepath.Join(dir, "nats")})
	check(err)
	nc, err := natsd.Connect()
	check(err)
	blobServer, err := server.Start(context.Background(), nc, server.Config{})
	check(err)
	blobs, err = objectstore.New(nc)
	check(err)
	return blobs, filepath.Join(dir, "work"), func() {
		check(blobServer.Close())
		nc.Close()
		check(errors.Join(natsd.Close(), os.RemoveAll(dir)))
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
