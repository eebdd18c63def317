package console

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/bus/embedded"
	"github.com/blobbus/blobbus/logship"
	"github.com/blobbus/blobbus/objectstore"
	"github.com/blobbus/blobbus/objectstore/blobtest"
)

// patience is how long a test waits for a condition on a loaded machine.
const patience = 60 * time.Second

// A site is a console on a loopback port, over an installation of its own.
type site struct {
	*blobtest.Installation
	t      *testing.T
	server *httptest.Server
}

// install starts an installation whose small chunks make "big" cheap.
func install(t *testing.T, opts ...blobtest.Option) *blobtest.Installation {
	return blobtest.Start(t, append(opts, blobtest.WithNATS(embedded.Config{MaxPayload: 64 << 10}))...)
}

func startSite(t *testing.T, cfg Config, opts ...blobtest.Option) *site {
	t.Helper()
	in := install(t, opts...)
	handler, err := New(in.Blobs, logship.NewHandler(logship.NewClient(in.Blobs, logship.WithTimeout(patience/3))), cfg)
	require.NoError(t, err)
	return serve(t, in, handler)
}

func serve(t *testing.T, in *blobtest.Installation, handler http.Handler) *site {
	server := httptest.NewServer(handler)
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return &site{Installation: in, t: t, server: server}
}

type answer struct {
	status int
	header http.Header
	body   string
}

// request builds a request; headers are names and values in turn.
func (s *site) request(method, path, body string, headers ...string) *http.Request {
	s.t.Helper()
	req, err := http.NewRequestWithContext(s.t.Context(), method, s.server.URL+path, strings.NewReader(body))
	require.NoError(s.t, err)
	setHeaders(req, headers)
	return req
}

func setHeaders(req *http.Request, headers []string) {
	for i := 0; i < len(headers); i += 2 {
		if headers[i] == "Host" {
			req.Host = headers[i+1]
		} else {
			req.Header.Set(headers[i], headers[i+1])
		}
	}
}

func (s *site) do(method, path, body string, headers ...string) answer {
	s.t.Helper()
	resp, err := s.server.Client().Do(s.request(method, path, body, headers...))
	require.NoError(s.t, err)
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	require.NoError(s.t, err)
	return answer{resp.StatusCode, resp.Header, string(data)}
}

func (s *site) get(path string, headers ...string) answer {
	s.t.Helper()
	return s.do(http.MethodGet, path, "", headers...)
}

func (s *site) put(query, body string) objectstore.Info {
	s.t.Helper()
	return decode[objectstore.Info](s.t, s.do(http.MethodPut, "/blobs"+query, body), http.StatusCreated)
}

func decode[T any](t *testing.T, a answer, status int) T {
	t.Helper()
	require.Equal(t, status, a.status, a.body)
	var v T
	require.NoError(t, json.Unmarshal([]byte(a.body), &v), a.body)
	return v
}

// requireError checks an error's status and shape, and that it says something.
func requireError(t *testing.T, a answer, status int, says string) {
	t.Helper()
	body := decode[struct{ Errors []string }](t, a, status)
	require.Len(t, body.Errors, 1)
	require.Contains(t, body.Errors[0], says)
}
