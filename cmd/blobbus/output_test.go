package main

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const unruly = "naïve 監査\x1b[2J\r\n\t\u009b\u202e\x7f"

func TestTableKeepsTextInItsCell(t *testing.T) {
	var out strings.Builder
	table := (&app{stdout: &out}).table("NAME", "N", "NOTE")
	table.row("a\tb", 10, unruly+"\xff")
	table.row("", 2, "ok")
	require.NoError(t, table.flush())
	require.Equal(t, `NAME  N   NOTE
a\tb  10  naïve 監査\x1b[2J\r\n\t\u009b\u202e\x7f\xff
-     2   ok
`, out.String())
}

func TestJSONIsExactAndHarmless(t *testing.T) {
	text, err := marshalJSON(unruly, "")
	require.NoError(t, err)
	require.Equal(t, text, printable(text))
	var decoded string
	require.NoError(t, json.Unmarshal([]byte(text), &decoded))
	require.Equal(t, unruly, decoded)
}

func TestTerminalGetsTextAlone(t *testing.T) {
	var out strings.Builder
	w := &textOnly{w: &out}
	_, err := io.WriteString(w, "naïve\t監査\r\n\xc2")
	require.NoError(t, err)
	for _, rest := range []string{"\x9b2J", "\xa0\x1b[2J", "\xa0\x00"} {
		_, err = io.WriteString(w, rest)
		require.ErrorIs(t, err, errNotText)
	}
	require.Equal(t, "naïve\t監査\r\n\xc2", out.String())
}

func TestFileIsReplacedWholeOrNotAtAll(t *testing.T) {
	dir := t.TempDir()
	path, link := filepath.Join(dir, "file"), filepath.Join(dir, "link")
	require.NoError(t, os.WriteFile(path, []byte("old"), 0o700))
	require.NoError(t, os.Symlink("file", link))
	attempt := func(result error) string {
		require.ErrorIs(t, new(app).writeOutput(link, func(w io.Writer) error {
			_, err := io.WriteString(w, "new")
			return errors.Join(err, result)
		}), result)
		require.Len(t, must(os.ReadDir(dir)), 2)
		return string(must(os.ReadFile(path)))
	}
	require.Equal(t, "old", attempt(io.ErrUnexpectedEOF))
	require.Equal(t, "new", attempt(nil))
	require.Equal(t, os.FileMode(0o700), must(os.Stat(path)).Mode())
}

func TestURLsLoseTheirSecrets(t *testing.T) {
	for urls, want := range map[string]string{
		"nats://a:4222,tls://b":            "nats://a:4222,tls://b",
		"nats://u:s3cret@a,tls://s3cret@b": "nats://a,tls://b",
		"nats://u:s3,cr@et%zz@a:4222":      "nats://a:4222",
		"nats://u:s3://cret@a":             "nats://a",
		"u:s3cret@a:4222":                  "a:4222",
	} {
		require.Equal(t, want, redactURLs(urls))
	}
}
