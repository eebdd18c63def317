package web

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/logship/internal/wire"
)

func TestPlanFollowsRangesAndConditions(t *testing.T) {
	file := wire.Section{File: wire.File{Size: 100, ModTime: time.Unix(1_800_000_000, 0)}, Version: "v"}
	for headers, want := range map[string][3]int64{
		"Range: bytes=-10":                  {http.StatusPartialContent, 90, 10},
		"Range: bytes=0-1,5-6":              {http.StatusOK, 0, 100},
		"Range: bytes=100-":                 {http.StatusRequestedRangeNotSatisfiable},
		`If-None-Match: "a", W/"v"`:         {http.StatusNotModified},
		`If-Match: "other"`:                 {http.StatusPreconditionFailed},
		"Range: bytes=10-\nIf-Range: \"v\"": {http.StatusPartialContent, 10, 90},
		"Range: bytes=10-\nIf-Range: " + file.File.ModTime.UTC().Format(http.TimeFormat): {http.StatusOK, 0, 100},
	} {
		r := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil)
		for line := range strings.SplitSeq(headers, "\n") {
			name, value, _ := strings.Cut(line, ": ")
			r.Header.Set(name, value)
		}
		p := planFor(r, file)
		require.Equal(t, want, [3]int64{int64(p.status), p.offset, p.length}, headers)
	}
}
