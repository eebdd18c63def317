package logship

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/logship/internal/web"
)

// ui is the handler, mounted under a base path.
type ui struct {
	t   *testing.T
	url string
}

// serve sends no heartbeat, which would begin a stream ahead of its error.
func (s *site) serve() ui { return s.serveBeating(time.Hour) }

func (s *site) serveBeating(heartbeat time.Duration) ui {
	server := httptest.NewServer(http.StripPrefix("/ui", web.NewHandler(s.client, heartbeat)))
	s.t.Cleanup(server.Close)
	return ui{s.t, server.URL + "/ui"}
}

type batchJSON struct {
	Lines          []Line
	AtStart, AtEnd bool
}

type searchEnd struct {
	Matches             int
	Limited, Incomplete bool
	Cursor              string
}

type problem struct {
	Worker, Code string
	Errors       []string
}

type response struct {
	status int
	header http.Header
	body   io.ReadCloser
	lines  *bufio.Reader
}

func (w ui) open(method, path string, headers ...string) response {
	req, err := http.NewRequestWithContext(w.t.Context(), method, w.url+path, nil)
	require.NoError(w.t, err)
	for ; len(headers) > 0; headers = headers[2:] {
		req.Header.Set(headers[0], headers[1])
	}
	resp, err := (&http.Client{Timeout: patience}).Do(req)
	require.NoError(w.t, err)
	w.t.Cleanup(func() { _ = resp.Body.Close() })
	return response{resp.StatusCode, resp.Header, resp.Body, bufio.NewReader(resp.Body)}
}

func (w ui) get(path string, headers ...string) (response, string) {
	resp := w.open(http.MethodGet, path, headers...)
	body, err := io.ReadAll(resp.body)
	require.NoError(w.t, err)
	return resp, string(body)
}

func decode[T any](t *testing.T, body string) (v T) {
	require.NoError(t, json.Unmarshal([]byte(body), &v), body)
	return v
}

// event returns the fields of the next event or comment.
func (r response) event(t *testing.T) map[string]string {
	fields := map[string]string{}
	for {
		line, err := r.lines.ReadString('\n')
		require.NoError(t, err)
		if line == "\n" {
			return fields
		}
		name, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ": ")
		fields[name] = value
	}
}

func (r response) await(t *testing.T, name string) map[string]string {
	for {
		if fields := r.event(t); fields["event"] == name {
			return fields
		}
	}
}

func TestFlinkRoutes(t *testing.T) {
	s := newSite(t)
	ui := s.serve()
	_, body := ui.get("/taskmanagers")
	require.JSONEq(t, `{"taskmanagers":[]}`, body)

	w := s.start(Config{Name: "10.0.0.1:6122-ab"})
	const base = "/taskmanagers/10.0.0.1:6122-ab"
	_, body = ui.get(base + "/logs")
	require.JSONEq(t, `{"logs":[]}`, body)
	w.write("flink-taskexecutor-0.log", "the log\n")
	w.write("flink-taskexecutor-0.out", "the output\n")
	w.write("z/<b> é?.out", "<script>\n")

	_, body = ui.get("/taskmanagers")
	managers := decode[map[string][]map[string]any](t, body)["taskmanagers"]
	require.Len(t, managers, 1)
	assert.Equal(t, "10.0.0.1:6122-ab", managers[0]["id"])
	assert.Equal(t, "alive", managers[0]["state"])
	assert.InDelta(t, time.Now().UnixMilli(), managers[0]["timeSinceLastHeartbeat"], float64(patience.Milliseconds()))
	_, body = ui.get(base)
	for _, field := range strings.Fields("id path dataPort jmxPort slotsNumber freeSlots totalResource freeResource hardware memoryConfiguration allocatedSlots metrics") {
		assert.Contains(t, decode[map[string]any](t, body), field)
	}

	_, body = ui.get(base + "/logs")
	logs := decode[map[string][]map[string]any](t, body)["logs"]
	require.Len(t, logs, 3)
	assert.Equal(t, map[string]any{"name": "flink-taskexecutor-0.out", "size": 11.0, "mtime": logs[1]["mtime"]}, logs[1])
	assert.InDelta(t, time.Now().UnixMilli(), logs[1]["mtime"], float64(patience.Milliseconds()))

	for path, want := range map[string]string{
		"/log": "the log\n", "/stdout": "the output\n", "/logs/flink-taskexecutor-0.log": "the log\n",
		"/logs/" + url.PathEscape("z/<b> é?.out"): "<script>\n", "/logs/z/" + url.PathEscape("<b> é?.out"): "<script>\n",
	} {
		resp, body := ui.get(base + path)
		assert.Equal(t, want, body, path)
		assert.Equal(t, "text/plain; charset=utf-8", resp.header.Get("Content-Type"))
		assert.Equal(t, "nosniff", resp.header.Get("X-Content-Type-Options"))
	}
	resp, _ := ui.get(base + "/log?download=1")
	assert.Equal(t, "attachment; filename=flink-taskexecutor-0.log", resp.header.Get("Content-Disposition"))
}

func TestHTTPErrors(t *testing.T) {
	s := newSite(t)
	ui := s.serve()
	s.start(Config{Name: "w"}).write("app.log", "x\n")
	s.kill(s.start(Config{Name: "killed"}))
	for path, want := range map[string]string{
		"/taskmanagers/nope":                     "Not Found unknown_worker",
		"/taskmanagers/nope/log":                 "Not Found unknown_worker",
		"/taskmanagers/w/logs/nope.log":          "Not Found unknown_file",
		"/taskmanagers/w/logs/..%2Fapp.log":      "Not Found unknown_file",
		"/taskmanagers/w/stdout":                 "Not Found unknown_file",
		"/logs/follow?worker=w&file=nope":        "Not Found unknown_file",
		"/taskmanagers/killed/logs":              "Gone gone_worker",
		"/nope":                                  "Not Found unknown_route",
		"/logs/lines":                            "Bad Request invalid",
		"/logs/lines?worker=w&limit=0":           "Bad Request invalid",
		"/logs/lines?worker=w&from=x":            "Bad Request invalid",
		"/logs/lines?worker=w&from=1&before=2":   "Bad Request invalid",
		"/logs/search?worker=w":                  "Bad Request invalid",
		"/logs/search?worker=w&q=(&regex=1":      "Bad Request invalid",
		"/logs/search?worker=w&q=a&regex=maybe":  "Bad Request invalid",
		"/logs/merge?since=noon":                 "Bad Request invalid",
		"/logs/merge?since=1m&until=2m":          "Bad Request invalid",
		"/logs/merge?cursor=nonsense":            "Bad Request invalid",
		"/logs/histogram?level=loud":             "Bad Request invalid",
		"/logs/lines?worker=w&position=nonsense": "Bad Request invalid",
		"/logs/merge?worker=x*":                  "Not Found unknown_worker",
		"/logs/follow?cursor=nonsense":           "Bad Request invalid",
	} {
		resp, body := ui.get(path)
		got := decode[problem](t, body)
		assert.Equal(t, want, http.StatusText(resp.status)+" "+got.Code, path)
		assert.Len(t, got.Errors, 1, path)
	}
	assert.Equal(t, http.StatusMethodNotAllowed, ui.open(http.MethodDelete, "/taskmanagers/w/log").status)
}

func TestHTTPHeadOfAFollowEnds(t *testing.T) {
	s := newSite(t)
	ctx, cancel := context.WithTimeout(t.Context(), patience/2)
	defer cancel()
	recorder := httptest.NewRecorder()
	NewHandler(s.Client).ServeHTTP(recorder, httptest.NewRequestWithContext(ctx, http.MethodHead, "/logs/follow", nil))
	require.NoError(t, ctx.Err(), "the connection's next request would wait for it")
	assert.Equal(t, "text/event-stream", recorder.Header().Get("Content-Type"))
}

// A deadlineRecorder counts the writes that had no deadline of their own.
type deadlineRecorder struct {
	*httptest.ResponseRecorder
	deadline  time.Time
	unbounded int
}

func (r *deadlineRecorder) SetWriteDeadline(deadline time.Time) error {
	r.deadline = deadline
	return nil
}

func (r *deadlineRecorder) Write(p []byte) (int, error) {
	if r.deadline.IsZero() {
		r.unbounded++
	}
	r.deadline = time.Time{}
	return r.ResponseRecorder.Write(p)
}

func TestHTTPDownloadBoundsEachWrite(t *testing.T) {
	s := newSite(t)
	_, content := s.startSmall(Config{Name: "w"})
	recorder := &deadlineRecorder{ResponseRecorder: httptest.NewRecorder()}
	NewHandler(s.Client).ServeHTTP(recorder, httptest.NewRequest(http.MethodGet, "/taskmanagers/w/log", nil))
	assert.Equal(t, content, recorder.Body.String())
	assert.Zero(t, recorder.unbounded, "a viewer that stalls would keep its uploads for ever")
}

func TestHTTPRange(t *testing.T) {
	s := newSite(t)
	ui := s.serve()
	w := s.start(Config{Name: "w"})
	w.write("app.log", "0123456789")
	const path = "/taskmanagers/w/log"
	for header, want := range map[string][2]string{
		"bytes=2-4": {"234", "bytes 2-4/10"}, "bytes=7-": {"789", "bytes 7-9/10"}, "bytes=-2": {"89", "bytes 8-9/10"},
		"bytes=-99": {"0123456789", "bytes 0-9/10"}, "bytes=0-9223372036854775807": {"0123456789", "bytes 0-9/10"},
		"bytes=0-1,3-4": {"0123456789"},
	} {
		resp, body := ui.get(path, "Range", header)
		assert.Equal(t, want, [2]string{body, resp.header.Get("Content-Range")}, header)
		assert.Equal(t, want[1] != "", resp.status == http.StatusPartialContent, header)
	}
	for _, header := range []string{"bytes=10-", "bytes=-0", "bytes=5-2"} {
		resp, _ := ui.get(path, "Range", header)
		assert.Equal(t, http.StatusRequestedRangeNotSatisfiable, resp.status)
		assert.Equal(t, "bytes */10", resp.header.Get("Content-Range"))
	}

	head := ui.open(http.MethodHead, path)
	assert.Equal(t, "10", head.header.Get("Content-Length"))
	etag := head.header.Get("ETag")
	resp, _ := ui.get(path, "If-None-Match", etag)
	assert.Equal(t, http.StatusNotModified, resp.status)
	for _, c := range []struct {
		header, value string
		status        int
	}{
		{"If-None-Match", `"other", W/` + etag, http.StatusNotModified},
		{"If-None-Match", "*", http.StatusNotModified},
		{"If-Match", etag, http.StatusPartialContent},
		{"If-Match", `"other"`, http.StatusPreconditionFailed},
		{"If-Unmodified-Since", "Mon, 02 Jan 2006 15:04:05 GMT", http.StatusPreconditionFailed},
		{"If-Range", head.header.Get("Last-Modified"), http.StatusOK},
	} {
		resp, _ := ui.get(path, "Range", "bytes=8-", c.header, c.value)
		assert.Equal(t, c.status, resp.status, c)
	}
	_, body := ui.get(path, "Range", "bytes=8-", "If-Range", etag)
	assert.Equal(t, "89", body)
	w.write("app.log", "a")
	_, body = ui.get(path, "Range", "bytes=8-", "If-Range", etag)
	assert.Equal(t, "0123456789a", body)
}

func TestHTTPLinesAndSearch(t *testing.T) {
	s := newSite(t)
	ui := s.serve()
	w := s.start(Config{Name: "w"})
	w.write("app.log", "one\n😀 é A.B\nthree\naxb\na.b\n")

	_, body := ui.get("/logs/lines?worker=w&before=22&limit=2&maxLine=4")
	page := decode[batchJSON](t, body)
	assert.Equal(t, []Line{{Offset: 4, End: 16, Text: "😀", Cut: true}, {Offset: 16, End: 22, Text: "thre", Cut: true}}, page.Lines)
	assert.False(t, page.AtStart || page.AtEnd)
	_, body = ui.get("/logs/lines?worker=w&before=0")
	assert.Contains(t, body, `"lines":[]`)

	stream := ui.open(http.MethodGet, "/logs/search?q=a.b&ignoreCase=1&context=1&limit=1")
	var found batchJSON
	for len(found.Lines) == 0 { // A batch with none reports progress.
		found = decode[batchJSON](t, stream.await(t, "lines")["data"])
	}
	assert.Equal(t, []string{"one", "😀 é A.B", "three"}, textOf(found.Lines))
	assert.Equal(t, [][2]int{{5, 8}}, found.Lines[1].Spans)
	end := decode[searchEnd](t, stream.await(t, "end")["data"])
	assert.Equal(t, searchEnd{Matches: 1, Limited: true, Cursor: end.Cursor}, end)
	stream = ui.open(http.MethodGet, "/logs/search?q=a.b&ignoreCase=1&cursor="+end.Cursor)
	assert.Equal(t, []Line{{Offset: 26, End: 30, Number: 5, Text: "a.b", Match: true, Spans: [][2]int{{0, 3}}}}, decode[batchJSON](t, stream.await(t, "lines")["data"]).Lines)

	stream = ui.open(http.MethodGet, "/logs/search?q=a.b&regex=1&worker=w&file=app.log")
	assert.JSONEq(t, `{"matches":2,"limited":false}`, stream.await(t, "end")["data"])
	stream = ui.open(http.MethodGet, "/logs/search?q=a&file=nope")
	assert.Equal(t, "w", decode[problem](t, stream.await(t, "problem")["data"]).Worker)
}

func TestHTTPFollowBeatsResumesAndStops(t *testing.T) {
	s := newSite(t)
	ui := s.serveBeating(50 * time.Millisecond)
	w := s.start(Config{Name: "w"})
	w.write("app.log", "one\ntwo\n")
	const path = "/logs/follow?worker=w&tail=1"

	stream := ui.open(http.MethodGet, path)
	assert.Equal(t, "text/event-stream", stream.header.Get("Content-Type"))
	assert.Equal(t, "no", stream.header.Get("X-Accel-Buffering"))
	first := stream.await(t, "lines")
	assert.Equal(t, []string{"two"}, textOf(decode[batchJSON](t, first["data"]).Lines))
	assert.Equal(t, map[string]string{"": "heartbeat"}, stream.event(t))
	require.NoError(t, stream.body.Close())
	w.awaitViewers(0)

	w.write("app.log", "three\nevent: end\n")
	stream = ui.open(http.MethodGet, path, "Last-Event-ID", first["id"])
	assert.Equal(t, []string{"three", "event: end"}, textOf(decode[batchJSON](t, stream.await(t, "lines")["data"]).Lines))
	require.NoError(t, w.Close())
	assert.Equal(t, "gone_worker", decode[problem](t, stream.await(t, "problem")["data"]).Code)
}
