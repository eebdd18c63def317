package logship

import (
	"cmp"
	"encoding/json"
	"errors"
	"math"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore"
)

// NewHandler returns the HTTP routes for workers' logs: Flink's, under
// /taskmanagers, and those that a log viewer needs, under /logs/. All are
// read-only. docs/logs.md describes them.
//
// The handler lets anyone read any log, so mount it behind your own
// authentication; [http.StripPrefix] moves it under a base path. Its event
// streams last as long as their request's context.
func NewHandler(c *Client) http.Handler { return newHandler(c, 10*time.Second) }

type handler struct {
	client    *Client
	heartbeat time.Duration
}

var (
	errUnknownRoute = &bus.Error{Code: "unknown_route", Message: "no such route: start at /taskmanagers"}
	errMethod       = &bus.Error{Code: "method", Message: "logs are read-only: use GET"}
	errRange        = &bus.Error{Code: "range", Message: "the range lies outside the file"}
)

func newHandler(c *Client, heartbeat time.Duration) http.Handler {
	h := &handler{client: c, heartbeat: heartbeat}
	mux := http.NewServeMux()
	for pattern, serve := range map[string]func(http.ResponseWriter, *http.Request) error{
		"/taskmanagers":                     h.taskManagers,
		"/taskmanagers/{id}":                h.taskManager,
		"/taskmanagers/{id}/logs":           h.files,
		"/taskmanagers/{id}/logs/{file...}": h.namedFile,
		"/taskmanagers/{id}/log":            h.mainLog,
		"/taskmanagers/{id}/stdout":         h.stdout,
		"/logs/lines":                       h.lines,
		"/logs/search":                      h.search,
		"/logs/follow":                      h.follow,
		"/":                                 func(http.ResponseWriter, *http.Request) error { return errUnknownRoute },
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("X-Content-Type-Options", "nosniff")
			w.Header().Set("Cache-Control", "no-cache, no-transform")
			var err error = errMethod
			if r.Method == http.MethodGet || r.Method == http.MethodHead || pattern == "/" {
				err = serve(w, r)
			} else {
				w.Header().Set("Allow", "GET, HEAD")
			}
			if err != nil {
				status, body := problemOf(err)
				writeJSON(w, status, body)
			}
		})
	}
	return mux
}

// A problem is Flink's shape of an error, with a code for programs.
type problem struct {
	Worker string   `json:"worker,omitempty"`
	Errors []string `json:"errors"`
	Code   string   `json:"code"`
}

func problemOf(err error) (int, problem) {
	for _, known := range []struct {
		kind   error
		status int
		code   string // if not the kind's own
	}{
		{objectstore.ErrInvalid, http.StatusBadRequest, "invalid"},
		{ErrUnknownWorker, http.StatusNotFound, ""},
		{ErrUnknownFile, http.StatusNotFound, ""},
		{errUnknownRoute, http.StatusNotFound, ""},
		{errMethod, http.StatusMethodNotAllowed, ""},
		{ErrDuplicate, http.StatusConflict, ""},
		{objectstore.ErrChanged, http.StatusConflict, "changed"},
		{ErrGone, http.StatusGone, ""},
		{errRange, http.StatusRequestedRangeNotSatisfiable, ""},
		{ErrBusy, http.StatusServiceUnavailable, ""},
		{objectstore.ErrNoServer, http.StatusServiceUnavailable, "unavailable"},
		{objectstore.ErrUnavailable, http.StatusServiceUnavailable, "unavailable"},
		{objectstore.ErrFull, http.StatusServiceUnavailable, "unavailable"},
		{ErrSilent, http.StatusGatewayTimeout, ""},
	} {
		if errors.Is(err, known.kind) {
			return known.status, problem{Errors: []string{err.Error()}, Code: cmp.Or(known.code, codeOf(known.kind))}
		}
	}
	return http.StatusInternalServerError, problem{Errors: []string{err.Error()}, Code: "internal"}
}

func writeJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json; charset=UTF-8")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // It fails only if the viewer has left.
}

// How long a viewer may take no bytes before it is dropped. A download may be
// paused on purpose, and a stream resumes by itself.
const (
	downloadStallTimeout = 10 * time.Minute
	eventStallTimeout    = time.Minute
)

// A stallWriter gives each write a deadline. That replaces the server's
// WriteTimeout, which would end every follow and every long download.
type stallWriter struct {
	w       http.ResponseWriter
	timeout time.Duration
}

func (s stallWriter) Write(p []byte) (int, error) {
	_ = http.NewResponseController(s.w).SetWriteDeadline(time.Now().Add(s.timeout)) // Not every writer has deadlines.
	return s.w.Write(p)
}

// params reads a query string, and keeps the first mistake in it.
type params struct {
	url.Values
	err error
}

func paramsOf(r *http.Request) *params {
	values, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		err = invalidf("the query string is not valid: %w", err)
	}
	return &params{Values: values, err: err}
}

func (p *params) refuse(name, wanted string) {
	if p.err == nil {
		p.err = invalidf("%s=%.40q is not valid: it must be %s", name, p.Get(name), wanted)
	}
}

func (p *params) number(name string, fallback, lowest, highest int64) int64 {
	if p.Get(name) == "" {
		return fallback
	}
	n, err := strconv.ParseInt(p.Get(name), 10, 64)
	if err != nil || n < lowest || n > highest {
		p.refuse(name, "a whole number from "+strconv.FormatInt(lowest, 10)+" to "+strconv.FormatInt(highest, 10))
	}
	return n
}

func (p *params) count(name string, fallback, lowest, highest int) int {
	return int(p.number(name, int64(fallback), int64(lowest), int64(highest)))
}

// offset appends the option that a parameter sets, if it is there.
func (p *params) offset(opts []ReadOption, name string, option func(int64) ReadOption) []ReadOption {
	if p.Get(name) == "" {
		return opts
	}
	return append(opts, option(p.number(name, 0, 0, math.MaxInt64)))
}

func (p *params) flag(name string) bool {
	on, err := strconv.ParseBool(p.Get(name))
	if err != nil && p.Get(name) != "" {
		p.refuse(name, "1 or 0")
	}
	return on
}
