package history

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/objectstore"
	"github.com/blobbus/blobbus/objectstore/blobtest"
)

// entry is one document of an archive in Flink's format.
type entry struct {
	Path string `json:"path"`
	JSON string `json:"json"`
}

func flinkFile(entries ...entry) string {
	data, err := json.Marshal(map[string]any{"archive": entries})
	if err != nil {
		panic(err)
	}
	return string(data)
}

func jobOverview(id string, end int64) entry {
	return entry{"/jobs/overview", fmt.Sprintf(`{"jobs":[{"jid":%q,"end-time":%d}]}`, id, end)}
}

// jobFile has a document that is also a parent, and its overview in the middle.
func jobFile(id string, end int64, more ...entry) string {
	return flinkFile(append([]entry{
		{"/jobs/" + id + "/exceptions", `{"of":"` + id + `"}`},
		jobOverview(id, end),
		{"/jobs/" + id, fmt.Sprintf(`{"jid":%q,"end-time":%d}`, id, end)},
	}, more...)...)
}

func applicationFile(id string, end int64) string {
	return flinkFile(
		entry{"/applications/overview", fmt.Sprintf(`{"applications":[{"id":%q,"end-time":%d}]}`, id, end)},
		entry{"/applications/" + id, fmt.Sprintf(`{"id":%q}`, id)},
	)
}

// site is an installation to run history nodes against.
type site struct {
	*blobtest.Installation
	t       *testing.T
	storage Storage
}

func newSite(t *testing.T) site {
	t.Parallel()
	return site{blobtest.Start(t), t, File}
}

// onEachStorage runs a test once for each backend.
func onEachStorage(t *testing.T, test func(t *testing.T, s site)) {
	t.Parallel()
	for storage := range backends() {
		t.Run(string(storage), func(t *testing.T) {
			s := newSite(t)
			s.storage = storage
			test(t, s)
		})
	}
}

func (s site) store(file string, opts ...Option) Archive {
	s.t.Helper()
	a, err := Import(s.t.Context(), s.Blobs, strings.NewReader(file), opts...)
	require.NoError(s.t, err)
	return a
}

func (s site) storedIDs() []string {
	s.t.Helper()
	archives, err := List(s.t.Context(), s.Blobs)
	require.NoError(s.t, err)
	ids := []string{}
	for _, a := range archives {
		ids = append(ids, a.ID)
	}
	return ids
}

// open starts a node on a connection of its own.
func (s site) open(cfg Config) (*Node, *nats.Conn) {
	s.t.Helper()
	if cfg.Dir == "" {
		cfg.Dir = s.t.TempDir()
	}
	cfg.Storage = s.storage
	nc := s.Connect()
	blobs, err := objectstore.New(nc)
	require.NoError(s.t, err)
	n, err := Open(blobs, cfg)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { require.NoError(s.t, n.Close()) })
	return n, nc
}

// synced is open, and waits until the node has caught up.
func (s site) synced(cfg Config) *Node {
	s.t.Helper()
	n, _ := s.open(cfg)
	require.NoError(s.t, n.Sync(s.t.Context()))
	return n
}

func request(n *Node, method, path string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	n.ServeHTTP(w, httptest.NewRequest(method, path, nil))
	return w
}

func (s site) get(n *Node, path string) string {
	s.t.Helper()
	w := request(n, http.MethodGet, path)
	require.Equal(s.t, http.StatusOK, w.Code, path)
	return w.Body.String()
}

// await polls on the test's goroutine, so condition may use require.
func (s site) await(what string, condition func() bool) {
	s.t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(5 * time.Millisecond) {
		require.True(s.t, time.Now().Before(deadline), "timed out before %s", what)
	}
}

func (s site) awaitStatus(n *Node, path string, status int) {
	s.t.Helper()
	s.await(fmt.Sprint(path, " answers ", status), func() bool { return request(n, http.MethodGet, path).Code == status })
}

// keys lists all that a node has in its storage.
func (s site) keys(n *Node) []string {
	return append(scan(s.t, n.catalog.storage, documentsPrefix), scan(s.t, n.catalog.storage, recordsPrefix)...)
}

func scan(t *testing.T, b backend, prefix string) (keys []string) {
	t.Helper()
	require.NoError(t, b.ScanPrefix(prefix, func(key string, _ []byte) error {
		keys = append(keys, key)
		return nil
	}))
	return keys
}
