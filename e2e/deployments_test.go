package e2e_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/objectstore"
	"github.com/blobbus/blobbus/objectstore/server"
)

// recipe returns the block of docs/security.md that contains a marker, so that
// what the page says is what runs.
func recipe(t *testing.T, marker string) string {
	t.Helper()
	for _, b := range codeBlocks(t, "../docs/security.md") {
		if b.language == "conf" && strings.Contains(b.text, marker) {
			return b.text
		}
	}
	t.Fatalf("docs/security.md has no configuration with %q", marker)
	return ""
}

func TestServicesInDifferentAccountsShareOneStore(t *testing.T) {
	t.Parallel()
	// The recipe, and the service's own subject from RENDER to SHOP.
	conf := recipe(t, "BLOBS")
	imports, _, _ := strings.Cut(strings.TrimPrefix(conf, "USE_BLOBS = "), "]")
	conf = strings.Replace(conf, "imports: $USE_BLOBS", "imports: "+imports+`{service: {account: RENDER, subject: echo}}]`, 1)
	s := startNATS(t, strings.Replace(conf, "RENDER { ", "RENDER { exports: [{service: echo}], ", 1))
	serve(t, login(t, s, "blobbus"), server.Config{})
	shop, render := client(t, login(t, s, "shop"), objectstore.WithDomain("blobs")), client(t, login(t, s, "render"), objectstore.WithDomain("blobs"))
	var heard sync.Map
	sub, err := render.Watch(func(e objectstore.Event) { heard.Store(e.Key, e.Type) }, objectstore.Artifact)
	require.NoError(t, err)
	defer sub.Close()
	key := requireRoundTrip(t, shop, render, 1).Key
	eventually(t, func(c *assert.CollectT) {
		event, _ := heard.Load(key)
		require.Equal(c, objectstore.Committed, event)
	})
	requireEcho(t, shop, render)
	eventually(t, func(c *assert.CollectT) {
		status, err := shop.Status(t.Context())
		require.NoError(c, err)
		require.Equal(c, 1, status.Blobs)
	})
}

func TestNamespacesDoNotSeeEachOther(t *testing.T) {
	t.Parallel()
	nc := login(t, startNATS(t, ""), "")
	var clients []*objectstore.Client
	for _, namespace := range []string{"a", "a-b"} {
		serve(t, nc, server.Config{Namespace: namespace})
		clients = append(clients, client(t, nc, objectstore.WithNamespace(namespace)))
	}
	info := requireRoundTrip(t, clients[0], clients[0], 1)
	_, err := clients[1].Get(t.Context(), clients[0].Ref(info))
	require.ErrorIs(t, err, objectstore.ErrNotFound)
	_, err = clients[1].ParseRef(clients[0].Ref(info).String())
	require.ErrorIs(t, err, objectstore.ErrInvalid)
	require.NoError(t, clients[1].Delete(t.Context(), requireRoundTrip(t, clients[1], clients[1], 1).Key))
	_, err = clients[0].Get(t.Context(), info.Key)
	require.NoError(t, err)
}

func TestAccountThatRequiresMaxBytes(t *testing.T) {
	t.Parallel()
	s := startNATS(t, `accounts { A { users: [{user: u, password: u}], jetstream { max_file: 64MB, max_mem: 0, max_bytes_required: true } } }`)
	nc := login(t, s, "u")
	require.NoError(t, serve(t, nc, server.Config{}).Close())
	serve(t, nc, server.Config{})
	blobs := client(t, nc)
	requireRoundTrip(t, blobs, blobs, 1)
	requireEcho(t, blobs, blobs)

	// More than a bucket holds goes through, as long as it is let go.
	for i := range byte(12) {
		_, err := blobs.Put(t.Context(), "passing", struct{ io.Reader }{bytes.NewReader(random(i, 1<<20))})
		require.NoError(t, errors.Join(err, blobs.FinishJob(t.Context(), "passing")))
	}
	_, err := blobs.PutBytes(t.Context(), "job", random(1, 8<<20))
	require.ErrorIs(t, err, objectstore.ErrFull)
	requireRoundTrip(t, blobs, blobs, 2)
}

func TestLeafNodeUsesTheHubsDomain(t *testing.T) {
	t.Parallel()
	address := freeAddress(t)
	hub := startNATS(t, fmt.Sprintf("jetstream { domain: hub }\nleafnodes { listen: %q }", address))
	leaf := startNATS(t, fmt.Sprintf("jetstream { domain: leaf }\nleafnodes { remotes: [{url: \"nats://%s\"}] }", address))
	atHub, atLeaf := login(t, hub, ""), login(t, leaf, "")
	eventually(t, func(c *assert.CollectT) {
		_, err := atLeaf.Request("$JS.hub.API.INFO", nil, patience)
		require.NoError(c, err)
		_, err = atHub.Request("$JS.leaf.API.INFO", nil, patience)
		require.NoError(c, err)
	})

	blobServer := serve(t, atLeaf, server.Config{Domain: "hub"})
	near, far := client(t, atHub), client(t, atLeaf, objectstore.WithDomain("hub"))
	eventually(t, func(c *assert.CollectT) {
		_, err := near.Status(t.Context())
		require.NoError(c, err)
	})
	requireRoundTrip(t, near, far, 1)
	info := requireRoundTrip(t, far, near, 2)
	requireEcho(t, far, near)
	_, err := client(t, atLeaf).Get(t.Context(), info.Key)
	require.ErrorContains(t, err, `domain "hub"`, "a client that names no domain is told which")

	// The leaf's own domain is refused the namespace, whether or not a BlobServer runs.
	for range 2 {
		_, err = server.Start(t.Context(), atLeaf, server.Config{})
		require.ErrorContains(t, err, "another JetStream domain")
		require.NoError(t, blobServer.Close())
	}
	serve(t, atLeaf, server.Config{Namespace: "edge"})
	edge := client(t, atLeaf, objectstore.WithNamespace("edge"))
	requireRoundTrip(t, edge, edge, 3)
}
