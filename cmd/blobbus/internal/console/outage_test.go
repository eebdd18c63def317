package console

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/cachenode/history"
)

func TestBrowserStorageSaysWhatIsDown(t *testing.T) {
	needBrowser(t)
	s := startSite(t, Config{})
	b := openTab(t, s.server.URL+"#/storage")
	b.see(".heading .badge", "live")

	s.StopNATS()
	b.see(".heading .badge", "down")
	b.see(".notice", "NATS does not answer")
	b.until(`texts(".chart .legend strong").every((text) => text === "–")`)
	s.StartNATS()
	b.see(".heading .badge", "live")

	// A BlobServer would soon repair a real fault, so the page is handed the status of one.
	eval[bool](b, `const real = fetch; window.fetch = async (path, init) => {
		const answer = await real(path, init);
		if (path !== "status" || !answer.ok) return answer;
		const status = await answer.json();
		Object.assign(status.buckets[0], {error: "it does not answer", size_unknown: true, current_replicas: 0});
		return Response.json({...status, warnings: ["the <b>disk</b> is full"]});
	}; true`)
	b.see(".heading .badge", "degraded")
	b.see(".notice", "the <b>disk</b> is full")
	b.see("td", "0 of 1")
	b.see("td", "unknown")
}

func TestBrowserHistoryDoesNotCallAnOutageEmpty(t *testing.T) {
	needBrowser(t)
	in := install(t)
	node, err := history.Open(in.Blobs, history.Config{Dir: t.TempDir()})
	require.NoError(t, err)
	t.Cleanup(func() { node.Close() })
	handler, err := NewHistory(node, Config{Store: in.Blobs, Current: node.Current})
	require.NoError(t, err)
	b := openTab(t, serve(t, in, handler).server.URL)
	b.see(".empty", "No finished jobs yet")

	in.StopNATS()
	b.see(".notice", "NATS does not answer")
	b.see(".empty", "cannot be listed")
	in.StartNATS()
	b.see(".empty", "No finished jobs yet")
	in.StopServer()
	b.see(".notice", "no BlobServer answers")
	in.StartServer()
}

func TestSignOutEndsTheCookieAndItsStreamsOnEveryConsole(t *testing.T) {
	t.Parallel()
	first := startSite(t, Config{Token: "secret"})
	another := func() *site {
		handler, err := New(first.Blobs, http.NotFoundHandler(), Config{Token: "secret"})
		require.NoError(t, err)
		return serve(t, first.Installation, handler)
	}
	signIn := func() string {
		cookie, _, _ := strings.Cut(first.do(http.MethodPost, "/session", "", "Authorization", "Bearer secret").header.Get("Set-Cookie"), ";")
		return cookie
	}
	second, cookie, otherBrowser := another(), signIn(), signIn()
	var streams []io.Reader
	for _, s := range []*site{first, second} {
		stream, err := (&http.Client{Timeout: patience}).Do(s.request(http.MethodGet, "/throughput", "", "Cookie", cookie))
		require.NoError(t, err)
		defer stream.Body.Close()
		require.Equal(t, http.StatusOK, stream.StatusCode)
		streams = append(streams, stream.Body)
	}

	require.Equal(t, http.StatusNoContent, first.do(http.MethodDelete, "/session", "", "Cookie", cookie).status)
	require.Equal(t, http.StatusUnauthorized, first.get("/session", "Cookie", cookie).status)
	_, err := io.Copy(io.Discard, io.MultiReader(streams...))
	require.NoError(t, err)
	for _, s := range []*site{second, another()} {
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			require.Equal(c, http.StatusUnauthorized, s.get("/session", "Cookie", cookie).status)
		}, patience, 50*time.Millisecond)
		require.Equal(t, http.StatusOK, s.get("/session", "Cookie", otherBrowser).status)
	}
}
