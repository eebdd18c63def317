package embedded_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/bus/embedded"
)

// lonelyNode is a cluster node whose only route is itself.
func lonelyNode(t *testing.T, dir, name string) embedded.Config {
	address := freeAddress(t)
	return embedded.Config{Dir: dir, Name: name, ClusterListen: address, Routes: []string{address}}
}

func TestDataOutlivesARestart(t *testing.T) {
	t.Parallel()
	cfg := embedded.Config{Dir: t.TempDir(), SyncAlways: true, Domain: "hub"}
	open := func() (*embedded.Server, jetstream.JetStream) {
		s := start(t, cfg)
		js, err := jetstream.NewWithDomain(connect(t, s), "hub")
		require.NoError(t, err)
		return s, js
	}
	s, js := open()
	_, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "kept"})
	require.NoError(t, err)
	require.NoError(t, s.Close())

	_, js = open()
	_, err = js.Stream(t.Context(), "kept")
	require.NoError(t, err)
}

func TestSecondServerOnAFolderIsRefused(t *testing.T) {
	t.Parallel()
	cfg := embedded.Config{Dir: t.TempDir()}
	start(t, cfg)
	for range 2 { // A refusal must not release the first server's lock.
		_, err := embedded.Start(cfg)
		require.ErrorContains(t, err, "another server is using")
	}
}

func TestSingleServersDataStaysOutOfAClusterAndBack(t *testing.T) {
	t.Parallel()
	single, node := t.TempDir(), t.TempDir()
	require.NoError(t, start(t, embedded.Config{Dir: single}).Close())
	require.NoError(t, start(t, lonelyNode(t, node, "a")).Close())

	_, err := embedded.Start(lonelyNode(t, single, "a"))
	require.ErrorContains(t, err, "a cluster would discard")
	_, err = embedded.Start(embedded.Config{Dir: node})
	require.ErrorContains(t, err, "start it with its cluster settings")
	_, err = embedded.Start(lonelyNode(t, node, "b"))
	require.ErrorContains(t, err, `node "a", not "b"`)
}

func TestNodeTakesItsNameFromAVersion1Folder(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS("testdata/v1")))
	require.Equal(t, "east", connect(t, start(t, lonelyNode(t, dir, ""))).ConnectedServerName())
}

func TestUnknownFolderIsRefusedAndLeftAlone(t *testing.T) {
	t.Parallel()
	for content, want := range map[string]string{
		`{"version":2,"node":{"id":7}}`: "upgrade Blobbus",
		`{"name":"someone else's"}`:     "another program's",
		``:                              "damaged",
	} {
		dir := t.TempDir()
		path := filepath.Join(dir, "node.json")
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		_, err := embedded.Start(embedded.Config{Dir: dir})
		require.ErrorContains(t, err, want)
		after, err := os.ReadFile(path)
		require.NoError(t, err)
		require.Equal(t, content, string(after))
		require.NoDirExists(t, filepath.Join(dir, "jetstream"))
	}
}
