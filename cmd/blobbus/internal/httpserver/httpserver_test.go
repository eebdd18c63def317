package httpserver

import (
	"io"
	"log/slog"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestStopEndsFollowsAndFinishesTransfers(t *testing.T) {
	t.Parallel()
	web, err := (&Flags{address: "127.0.0.1:0"}).Listen(slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	resume := make(chan struct{})
	web.Serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).Flush()
		select {
		case <-resume:
			_, _ = io.WriteString(w, "the rest")
		case <-r.Context().Done():
		}
	}))
	follow, err := http.Get(web.URL + "/logs/follow")
	require.NoError(t, err)
	defer follow.Body.Close()
	chart, err := http.Get(web.URL + "/throughput")
	require.NoError(t, err)
	defer chart.Body.Close()
	transfer, err := http.Get(web.URL + "/blobs/job/name")
	require.NoError(t, err)
	defer transfer.Body.Close()

	closed := make(chan struct{})
	go func() {
		web.Close()
		close(closed)
	}()
	followed, err := io.ReadAll(io.MultiReader(follow.Body, chart.Body))
	require.NoError(t, err)
	require.Empty(t, followed)
	close(resume)
	var rest strings.Builder
	_, err = io.Copy(&rest, transfer.Body)
	require.NoError(t, err)
	require.Equal(t, "the rest", rest.String())
	<-closed
}
