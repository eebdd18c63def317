package history_test

import (
	"context"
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
	dir := must(os.MkdirTemp("", "example"))
	defer os.RemoveAll(dir)

	// These stand in for "blobbus serve".
	natsServer := must(embedded.Start(embedded.Config{Dir: filepath.Join(dir, "nats")}))
	defer natsServer.Close()
	nc := must(natsServer.Connect())
	defer nc.Close()
	defer must(server.Start(ctx, nc, server.Config{})).Close()
	blobs := must(objectstore.New(nc))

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

	if err := node.Sync(ctx); err != nil {
		log.Fatal(err)
	}
	answer := httptest.NewRecorder()
	mux.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/history/jobs/"+archive.ID+"/result", nil))
	fmt.Println(answer.Body)
	// Output: {"rows":1200}
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}
