package console

import (
	"encoding/json"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/blobbus/blobbus/objectstore"
)

func (s *storeRoutes) status(w http.ResponseWriter, r *http.Request) error {
	status, err := s.blobs.Status(r.Context())
	if err != nil {
		return err
	}
	writeJSON(w, http.StatusOK, status)
	return nil
}

// A sample is what the whole installation stored and deleted in some seconds.
type sample struct {
	Seconds      float64 `json:"seconds"`
	Stored       int     `json:"stored"`
	StoredBytes  int64   `json:"stored_bytes"`
	Deleted      int     `json:"deleted"`
	DeletedBytes int64   `json:"deleted_bytes"`
}

// throughput sends a sample every second as a server-sent event. It counts
// events rather than asking a BlobServer, which knows only its own share.
func (s *storeRoutes) throughput(w http.ResponseWriter, r *http.Request) error {
	var (
		mu      sync.Mutex
		current sample
	)
	sub, err := s.blobs.Watch(func(e objectstore.Event) {
		mu.Lock()
		defer mu.Unlock()
		switch e.Type {
		case objectstore.Committed:
			current.Stored++
			current.StoredBytes += e.Size
		case objectstore.Deleted:
			current.Deleted++
			current.DeletedBytes += e.Size
		}
	})
	if err != nil {
		return err
	}
	defer sub.Close()

	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("X-Accel-Buffering", "no")
	out := http.NewResponseController(w)
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for since := time.Now(); r.Method != http.MethodHead && out.Flush() == nil; {
		select {
		case <-r.Context().Done():
			return nil
		case <-ticker.C:
		}
		mu.Lock()
		done := current
		current = sample{}
		mu.Unlock()
		now := time.Now()
		done.Seconds, since = now.Sub(since).Seconds(), now
		data, _ := json.Marshal(done) // numbers alone cannot fail
		_ = out.SetWriteDeadline(now.Add(stallTimeout))
		fmt.Fprintf(w, "data: %s\n\n", data)
	}
	return nil
}
