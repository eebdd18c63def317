//go:build slow && unix

package console

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/logship"
)

// program finds a system program, which an ordinary user may not have on PATH.
func program(t *testing.T, name string) string {
	path, err := exec.LookPath(name)
	if err != nil {
		path, err = exec.LookPath("/usr/sbin/" + name)
	}
	require.NoError(t, err, "install %s, as .ci/run does", name)
	return path
}

// startNginx puts nginx in front of the site, set up as the manual says.
func (s *site) startNginx() (url string) {
	manual, err := os.ReadFile("../../../../docs/console.md")
	require.NoError(s.t, err)
	location := regexp.MustCompile("(?s)```nginx\n(.*?)```").FindSubmatch(manual)[1]
	free, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(s.t, err)
	require.NoError(s.t, free.Close())
	dir, config := s.t.TempDir(), "daemon off; master_process off; pid nginx.pid; events {} http { access_log off;\n"
	for _, kind := range []string{"client_body", "proxy", "fastcgi", "uwsgi", "scgi"} {
		config += fmt.Sprintf("%s_temp_path %[1]s;\n", kind)
	}
	config += fmt.Sprintf("server { listen %s; %s } }", free.Addr(), strings.Replace(string(location), "http://127.0.0.1:8081", s.server.URL, 1))
	require.NoError(s.t, os.WriteFile(filepath.Join(dir, "nginx.conf"), []byte(config), 0o600))

	nginx := exec.Command(program(s.t, "nginx"), "-p", dir, "-c", "nginx.conf", "-e", "stderr")
	nginx.Stderr = os.Stderr
	require.NoError(s.t, nginx.Start())
	s.t.Cleanup(func() {
		_ = nginx.Process.Signal(syscall.SIGTERM)
		_ = nginx.Wait()
	})
	require.Eventually(s.t, func() bool {
		conn, err := net.Dial("tcp", free.Addr().String())
		return err == nil && conn.Close() == nil
	}, patience, 10*time.Millisecond)
	return "http://" + free.Addr().String() + "/blobbus"
}

// An eventReader reads lines from server-sent events, and resumes as a browser does.
type eventReader struct {
	t        *testing.T
	url, id  string
	lines    []string
	scanner  *bufio.Scanner
	hangUp   func()
	position string // of the first batch with lines
}

func (r *eventReader) readUpTo(n int) {
	if r.scanner == nil {
		ctx, cancel := context.WithTimeout(r.t.Context(), patience)
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, r.url, nil)
		require.NoError(r.t, err)
		req.Header.Set("Last-Event-ID", r.id)
		resp, err := http.DefaultClient.Do(req) //nolint:bodyclose // The test's clean-up closes it.
		require.NoError(r.t, err)
		r.scanner, r.hangUp = bufio.NewScanner(resp.Body), func() { cancel(); _ = resp.Body.Close(); r.scanner = nil }
		r.t.Cleanup(r.hangUp)
		r.scanner.Buffer(nil, 1<<20)
	}
	for len(r.lines) < n {
		require.True(r.t, r.scanner.Scan(), "the stream ended after %d lines of %d: %v", len(r.lines), n, r.scanner.Err())
		switch field, value, _ := strings.Cut(r.scanner.Text(), ": "); field {
		case "id":
			r.id = value
		case "data":
			var batch struct {
				Lines            []logship.Line
				Notice, Position string
			}
			require.NoError(r.t, json.Unmarshal([]byte(value), &batch))
			require.Contains(r.t, []string{"", "rotated"}, batch.Notice, value)
			if len(r.lines) == 0 {
				r.position = batch.Position
			}
			for _, line := range batch.Lines {
				r.lines = append(r.lines, line.Text)
			}
		}
	}
}

func TestSlowLogsBehindNginxSurviveLogrotate(t *testing.T) {
	s := startSite(t, Config{BasePath: "/blobbus"})
	front := s.startNginx()
	packWith := func(name, extension string) string {
		return fmt.Sprintf("compress\ncompresscmd %s\ncompressext %s\ncompressoptions -q", program(t, name), extension)
	}
	for name, directives := range map[string]string{
		"create":       "create",
		"copytruncate": "copytruncate\ncompress",
		"delayed":      "create\ncompress\ndelaycompress",
		"extension":    "create\nextension .log\ncompress",
		"zstd":         "create\n" + packWith("zstd", ".zst"),
		"xz":           "copytruncate\n" + packWith("xz", ".xz"),
		"bzip2":        "create\n" + packWith("bzip2", ".bz2"),
	} {
		t.Run(name, func(t *testing.T) {
			w, state := s.worker(name), t.TempDir()
			config := filepath.Join(state, "logrotate.conf")
			require.NoError(t, os.Chmod(w.dir, 0o700))
			require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, "%s/app.log {\nrotate 20\n%s\n}\n", w.dir, directives), 0o600))
			var written []string
			write := func() {
				for range 20 {
					written = append(written, fmt.Sprintf("%s INFO line %d", time.Now().Format(time.RFC3339Nano), len(written)))
					w.write("app.log", written[len(written)-1]+"\n")
				}
			}
			write()
			follow := &eventReader{t: t, url: front + "/logs/follow?tail=100&file=app.log&worker=" + name}
			follow.readUpTo(len(written))
			for round := range 8 {
				// The viewer is away for three rotations in a row.
				if round == 3 {
					follow.hangUp()
				}
				write()
				out, err := exec.Command(program(t, "logrotate"), "--force", "--state", filepath.Join(state, "state"), config).CombinedOutput()
				require.NoError(t, err, string(out))
				if write(); round < 3 || round >= 5 {
					follow.readUpTo(len(written))
				}
			}
			assert.Equal(t, written, follow.lines)

			merge := &eventReader{t: t, url: front + "/logs/merge?since=1h&file=app.log&worker=" + name}
			merge.readUpTo(len(written))
			assert.Equal(t, written, merge.lines)
			link := &eventReader{t: t, url: front + "/logs/search?q=line&from=0&file=app.log&position=" + follow.position + "&worker=" + name}
			link.readUpTo(1)
			assert.Equal(t, written[0], link.lines[0])
		})
	}
}
