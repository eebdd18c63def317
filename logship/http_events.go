package logship

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"sync"
)

const heartbeat = ": heartbeat\n\n"

// events is a response of server-sent events. It begins with its first event or
// heartbeat; until then a failure can still be an ordinary error response.
type events struct {
	w       http.ResponseWriter
	request *http.Request
	ctx     context.Context // ends once nothing more can be sent
	stop    context.CancelFunc
	beating sync.WaitGroup

	mu     sync.Mutex
	begun  bool
	broken bool
}

func (h *handler) newEvents(w http.ResponseWriter, r *http.Request) *events {
	ctx, stop := context.WithCancel(r.Context())
	e := &events{w: w, request: r, ctx: ctx, stop: stop}
	e.beating.Go(func() {
		for sleep(ctx, h.heartbeat) == nil && e.write(heartbeat) {
		}
	})
	return e
}

func (e *events) close() {
	e.stop()
	e.beating.Wait()
}

// relay sends what a search or a follow yielded. If it is the end, relay returns
// the error that is left for the handler to answer with.
func (e *events) relay(batch Batch, err error) (more bool, unsent error) {
	if err == nil {
		return e.send("lines", batch.Cursor, batchJSONOf(batch)), nil
	}
	_, body := problemOf(err)
	if body.Worker = batch.Worker; batch.Worker != "" {
		return e.send("problem", "", body), nil
	}
	if e.close(); !e.begun {
		return false, err
	}
	// A server that is stopping sends no "end", so that browsers reconnect.
	if e.request.Context().Err() == nil {
		e.send("problem", "", body)
		return true, nil
	}
	return false, nil
}

func (e *events) send(name, id string, body any) bool {
	data, err := json.Marshal(body)
	if id != "" {
		id = "id: " + id + "\n"
	}
	return err == nil && e.write("event: "+name+"\n"+id+"data: "+string(data)+"\n\n")
}

func (e *events) write(event string) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.broken {
		return false
	}
	if !e.begun {
		e.begun = true
		e.w.Header().Set("Content-Type", "text/event-stream")
		e.w.Header().Set("X-Accel-Buffering", "no")
		event = "retry: 1000\n" + event
	}
	_, err := io.WriteString(stallWriter{e.w, eventStallTimeout}, event)
	if e.broken = err != nil || http.NewResponseController(e.w).Flush() != nil || e.request.Method == http.MethodHead; e.broken {
		e.stop()
	}
	return !e.broken
}
