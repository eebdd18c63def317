package console

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore"
)

// methods serves one path. Unlike a ServeMux pattern, it refuses other
// methods in the shape of every other error.
type methods map[string]http.HandlerFunc

func (m methods) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	method := r.Method
	if method == http.MethodHead {
		method = http.MethodGet
	}
	if serve, ok := m[method]; ok {
		serve(w, r)
		return
	}
	allowed := strings.Join(slices.Sorted(maps.Keys(m)), ", ")
	w.Header().Set("Allow", allowed)
	writeError(w, http.StatusMethodNotAllowed, fmt.Sprintf("this route takes %s, not %s", allowed, r.Method))
}

func writeJSON(w http.ResponseWriter, status int, v any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(v) // fails only when the client has left
}

// writeError answers in Flink's shape, as the log and history routes do.
func writeError(w http.ResponseWriter, status int, message string) {
	writeJSON(w, status, map[string][]string{"errors": {message}})
}

// fail answers with the status that suits an error of the object store.
func fail(w http.ResponseWriter, err error) {
	is := func(kinds ...error) bool {
		return slices.ContainsFunc(kinds, func(kind error) bool { return errors.Is(err, kind) })
	}
	status := http.StatusInternalServerError
	switch {
	case is(objectstore.ErrInvalid, objectstore.ErrNotFolder):
		status = http.StatusBadRequest
	case is(objectstore.ErrNotFound):
		status = http.StatusNotFound
	case is(objectstore.ErrExpired):
		status = http.StatusRequestTimeout
	case is(objectstore.ErrHeld, objectstore.ErrConflict):
		status = http.StatusConflict
	case is(objectstore.ErrLost):
		status = http.StatusGone
	case is(objectstore.ErrFull):
		status = http.StatusInsufficientStorage
	case is(objectstore.ErrNoServer, objectstore.ErrUnavailable, objectstore.ErrDamaged, bus.ErrTimeout, context.DeadlineExceeded):
		status = http.StatusServiceUnavailable
	}
	writeError(w, status, err.Error())
}
