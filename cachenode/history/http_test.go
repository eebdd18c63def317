package history

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestRoutesAnswerAsFlinksHistoryServer(t *testing.T) {
	onEachStorage(t, func(t *testing.T, s site) {
		n := s.synced(Config{})
		require.Equal(t, `{"jobs":[]}`, s.get(n, "/jobs/overview"))
		require.Equal(t, `{"applications":[]}`, s.get(n, "/applications/overview"))

		s.store(jobFile("ab", 2, entry{"/jobs/ab/only", "1"}), InApplication("app"))
		s.store(jobFile("a", 1, entry{"/jobs/a/é x", ` [ "kept as it is" ]`}, entry{"/jobs/a/twice", "1"}, entry{"/jobs/a/twice", "2"}))
		s.store(applicationFile("app", 3))
		require.NoError(t, n.Sync(t.Context()))
		for path, want := range map[string]string{
			"/jobs/overview":         `{"jobs":[{"jid":"a","end-time":1},{"jid":"ab","end-time":2}]}`,
			"/jobs/a":                `{"jid":"a","end-time":1}`,
			"/jobs/a/exceptions?x=1": `{"of":"a"}`,
			"/jobs/ab/exceptions":    `{"of":"ab"}`,
			"/jobs/a/%C3%A9%20x":     ` [ "kept as it is" ]`,
			"/jobs/a/twice":          `2`,
			"/applications/overview": `{"applications":[{"id":"app","end-time":3}]}`,
			"/applications/app":      `{"id":"app"}`,
		} {
			require.Equal(t, want, s.get(n, path), path)
		}
		require.Contains(t, s.get(n, "/config"), `"web-history":true`)

		for _, path := range []string{
			"/", "/jobs", "/overview", "/taskmanagers", "/jobs/nope", "/jobs/a/only", "/jobs/a/", "/jobs/app", "/applications/a",
			"/jobs/a/../ab", "/jobs/a/%2e%2e/%2e%2e/%2e%2e/records/000000000001", "/jobs/a/%00", "/jobs/overview/x",
		} {
			w := request(n, http.MethodGet, path)
			require.Equal(t, http.StatusNotFound, w.Code, path)
			require.Equal(t, `{"errors":["File not found."]}`, w.Body.String())
			require.Equal(t, "application/json; charset=UTF-8", w.Header().Get("Content-Type"))
		}

		head := request(n, http.MethodHead, "/jobs/a/exceptions")
		require.Equal(t, "10", head.Header().Get("Content-Length"))
		require.Zero(t, head.Body.Len())
		require.Equal(t, http.StatusMethodNotAllowed, request(n, http.MethodDelete, "/jobs/a").Code)
		require.NoError(t, n.Close())
		require.Equal(t, http.StatusServiceUnavailable, request(n, http.MethodGet, "/jobs/a").Code)
	})
}

func TestConfigHasFlinksFields(t *testing.T) {
	require.JSONEq(t, `{
		"refresh-interval": 10000, "timezone-name": "CET", "timezone-offset": 3600000,
		"flink-version": "2.2.0", "flink-revision": "blobbus",
		"features": {"web-submit": false, "web-cancel": false, "web-rescale": false, "web-history": true}
	}`, string(dashboardConfig(time.Now().In(time.FixedZone("CET", 3600)))))
}
