//go:build slow

package e2e_test

import (
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A serveNode is a "blobbus serve" process with its embedded nats-server.
type serveNode struct {
	t               *testing.T
	data, nats, web string
	log             string // the path of its stderr
	args            []string
	cmd             *exec.Cmd
}

func newServeNode(t *testing.T, data string, args ...string) *serveNode {
	n := &serveNode{t: t, data: data, nats: freeAddress(t), web: freeAddress(t), log: filepath.Join(t.TempDir(), "log")}
	n.args = append([]string{"serve", "--data", data, "--listen", n.nats, "--http", n.web, "--grace", "200ms", "--sweep-interval", "100ms"}, args...)
	t.Cleanup(func() {
		n.stop(os.Kill)
		if text, _ := os.ReadFile(n.log); t.Failed() {
			t.Logf("log of %s:\n%s", n.nats, text)
		}
	})
	return n
}

// newServeCluster prepares three nodes, named node-0 to node-2.
func newServeCluster(t *testing.T, args ...string) (nodes []*serveNode) {
	routes := []string{freeAddress(t), freeAddress(t), freeAddress(t)}
	for i, name := range []string{"node-0", "node-1", "node-2"} {
		own := []string{"--node-name", name, "--cluster-listen", routes[i], "--routes", strings.Join(routes, ",")}
		nodes = append(nodes, newServeNode(t, t.TempDir(), append(own, args...)...))
	}
	return nodes
}

// start returns once the node answers HTTP, and so NATS clients too.
func (n *serveNode) start(args ...string) {
	log, err := os.OpenFile(n.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	require.NoError(n.t, err)
	defer log.Close()
	n.cmd = command(n.t, append(n.args, args...)...)
	n.cmd.Stderr = log
	require.NoError(n.t, n.cmd.Start())
	n.await("/healthz", http.StatusOK)
}

func (n *serveNode) stop(signal os.Signal) {
	if n.cmd != nil {
		_, _ = n.cmd.Process.Signal(signal), n.cmd.Wait()
		n.cmd = nil
	}
}

// await returns a route's body once it comes with this status.
func (n *serveNode) await(route string, status int) (body string) {
	n.t.Helper()
	eventually(n.t, func(c *assert.CollectT) {
		resp, err := http.Get("http://" + n.web + route)
		require.NoError(c, err)
		defer resp.Body.Close()
		text, err := io.ReadAll(resp.Body)
		require.NoError(c, err)
		body = string(text)
		require.Equal(c, status, resp.StatusCode, body)
	})
	return body
}
