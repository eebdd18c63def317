//go:build slow

package e2e_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/bus/embedded"
	"github.com/blobbus/blobbus/objectstore"
	"github.com/blobbus/blobbus/objectstore/server"
)

// smallDisk returns a folder on a file system of 96 MiB.
func smallDisk(t *testing.T) string {
	dir := t.TempDir()
	if out, err := exec.Command("mount", "-t", "tmpfs", "-o", "size=96m", "tmpfs", dir).CombinedOutput(); err != nil {
		t.Skipf("a small disk needs root on Linux: %v: %s", err, out)
	}
	t.Cleanup(func() { require.NoError(t, exec.Command("umount", "--lazy", dir).Run()) })
	return dir
}

// fill appends to a file until its disk is full.
func fill(t *testing.T, path string) {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	require.NoError(t, err)
	defer f.Close()
	_, err = io.Copy(f, &pattern{})
	require.ErrorContains(t, err, "no space")
}

func requireDiskFull(t *testing.T, blobs *objectstore.Client, source io.Reader, opts ...objectstore.PutOption) {
	t.Helper()
	_, err := blobs.Put(t.Context(), "job", source, opts...)
	require.ErrorIs(t, err, objectstore.ErrFull)
	require.ErrorContains(t, err, "disk")
}

func requireWarnsOfDisk(t *testing.T, blobs *objectstore.Client, cure string) {
	t.Helper()
	eventually(t, func(c *assert.CollectT) {
		status, err := blobs.Status(t.Context())
		require.NoError(c, err)
		require.NotEmpty(c, status.Warnings)
		require.Regexp(c, "disk.* is full.*"+cure, status.Warnings[0])
	})
}

func TestSlowEmbeddedNATSRecoversFromAFullDisk(t *testing.T) {
	t.Parallel()
	disk, ctx := smallDisk(t), t.Context()
	node := newServeNode(t, filepath.Join(disk, "data"))
	node.start()
	node.await("/readyz", http.StatusOK)
	blobs := client(t, dialURL(t, node.nats))
	kept, spare := requireRoundTrip(t, blobs, blobs, 1), requireRoundTrip(t, blobs, blobs, 2)
	acknowledged := []objectstore.Info{kept}
	recovers := func(seed byte) {
		node.await("/readyz", http.StatusOK)
		eventually(t, func(c *assert.CollectT) { requireHealthy(c, blobs) })
		acknowledged = append(acknowledged, requireRoundTrip(t, blobs, blobs, seed))
	}

	t.Log("A blob is too large for the disk, or for two copies, or has no known size.")
	requireDiskFull(t, blobs, bytes.NewReader(make([]byte, 60<<20)))
	requireDiskFull(t, blobs, io.LimitReader(&pattern{}, 50<<20))
	recovers(3)
	requireDiskFull(t, blobs, &pattern{})
	recovers(4)

	t.Log("Another program fills the disk, and the server even starts on it.")
	ballast := filepath.Join(disk, "ballast")
	fill(t, ballast)
	requireWarnsOfDisk(t, blobs, "free some space")
	node.stop(os.Kill)
	fill(t, ballast)
	node.start()
	eventually(t, func(c *assert.CollectT) {
		require.Contains(c, node.await("/readyz", http.StatusServiceUnavailable), "is full")
		_, err := blobs.Get(ctx, kept.Key)
		require.NoError(c, err)
	})
	requireDiskFull(t, blobs, bytes.NewReader(random(5, 1000)))
	require.NoError(t, blobs.Delete(ctx, spare.Key, objectstore.Force()))
	require.NoError(t, os.Remove(ballast))
	recovers(6)
	report, err := blobs.Scrub(ctx, nil)
	require.NoError(t, err)
	for _, info := range acknowledged {
		_, err := blobs.Get(ctx, info.Key)
		require.NoError(t, err)
		require.NotContains(t, report.Repaired, info.Key)
	}
}

func TestSlowClusterNamesItsFullNodeAndGoesOn(t *testing.T) {
	t.Parallel()
	disk, nodes := smallDisk(t), newServeCluster(t)
	nodes[0].start()
	nodes[1].start()
	nodes[2].start("--data", filepath.Join(disk, "data"))
	for _, n := range nodes {
		n.await("/readyz", http.StatusOK)
	}
	blobs, ballast := client(t, dialURL(t, nodes[0].nats)), filepath.Join(disk, "ballast")
	fill(t, ballast)
	eventually(t, func(c *assert.CollectT) {
		for range 10 { // Whichever BlobServer answers.
			status, err := blobs.Status(t.Context())
			require.NoError(c, err)
			require.Regexp(c, "node node-2: the disk .* is full", fmt.Sprint(status.Warnings))
		}
	})
	for seed := range byte(6) {
		_, err := blobs.PutBytes(t.Context(), "job", random(seed, 3<<20))
		require.NoError(t, err)
	}
	require.NoError(t, os.Remove(ballast))
	eventually(t, func(c *assert.CollectT) { requireHealthy(c, blobs) })
	report, err := blobs.Scrub(t.Context(), nil)
	require.NoError(t, err)
	require.Empty(t, append(report.Lost, report.Unreachable...))
}

func TestSlowFullDiskOfAnotherNATSIsNamedWithItsCure(t *testing.T) {
	t.Parallel()
	disk, ctx := smallDisk(t), t.Context()
	other, err := embedded.Start(embedded.Config{Dir: filepath.Join(disk, "data")})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, other.Close()) })
	nc := dialURL(t, other.URL())
	blobServer, blobs := serve(t, nc, server.Config{}), client(t, nc)
	kept := requireRoundTrip(t, blobs, blobs, 1)

	fill(t, filepath.Join(disk, "ballast"))
	requireDiskFull(t, blobs, bytes.NewReader(random(2, 2<<20)))
	requireWarnsOfDisk(t, blobs, "restart")
	require.ErrorContains(t, blobServer.Ready(ctx), "is full")
	_, err = blobs.Get(ctx, kept.Key)
	require.NoError(t, err)
}
