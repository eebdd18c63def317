package history

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"
)

// flinkVersion is the release whose HistoryServer the routes follow.
const flinkVersion = "2.2.0"

// ServeHTTP answers as Flink's HistoryServer does: /config, /jobs/overview,
// /jobs/{id}/…, /applications/overview and /applications/{id}/…. It checks no
// credentials.
func (n *Node) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	status, body := n.answer(r.Method, r.URL.Path)
	h := w.Header()
	h.Set("Content-Type", "application/json; charset=UTF-8")
	h.Set("Content-Length", strconv.Itoa(len(body)))
	h.Set("X-Content-Type-Options", "nosniff")
	switch status {
	case http.StatusMethodNotAllowed:
		h.Set("Allow", "GET, HEAD")
	case http.StatusServiceUnavailable:
		h.Set("Retry-After", "1")
	}
	w.WriteHeader(status)
	if r.Method != http.MethodHead {
		_, _ = w.Write(body) // fails only when the client has left
	}
}

func (n *Node) answer(method, path string) (status int, body []byte) {
	n.using.RLock()
	defer n.using.RUnlock()
	switch {
	case n.closed:
		return failure(http.StatusServiceUnavailable, "The history node has stopped.")
	case method != http.MethodGet && method != http.MethodHead:
		return failure(http.StatusMethodNotAllowed, "Method not allowed.")
	case path == "/config":
		return http.StatusOK, dashboardConfig(time.Now())
	}
	sub, rest, err := splitPath(path)
	if err != nil {
		return notFound()
	}
	if sub.id == overviewID {
		return http.StatusOK, n.catalog.overview(sub.typ)
	}
	document, u, err := n.catalog.document(sub, rest)
	switch {
	case errors.Is(err, errDamaged):
		n.follower.repair(u, err)
		return failure(http.StatusServiceUnavailable, "The local copy of this archive is damaged and is being fetched again.")
	case err != nil:
		return notFound()
	}
	return http.StatusOK, document
}

func notFound() (int, []byte) { return failure(http.StatusNotFound, "File not found.") }

func failure(status int, sentence string) (int, []byte) {
	return status, fmt.Appendf(nil, `{"errors":[%q]}`, sentence)
}

func dashboardConfig(now time.Time) []byte {
	zone, offset := now.Zone()
	if zone == "UTC" {
		zone = "Coordinated Universal Time"
	}
	return fmt.Appendf(nil, `{"refresh-interval":10000,"timezone-name":%q,"timezone-offset":%d,`+
		`"flink-version":%q,"flink-revision":"blobbus",`+
		`"features":{"web-submit":false,"web-cancel":false,"web-rescale":false,"web-history":true}}`,
		zone, offset*1000, flinkVersion)
}
