package embedded_test

import (
	"net/http"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/bus/embedded"
)

const site = "https://app.example.com"

// dialWebSocket connects as a page from origin would.
func dialWebSocket(s *embedded.Server, origin string, opts ...nats.Option) error {
	nc, err := nats.Connect(s.WebSocketURL(), append(opts, nats.WebSocketConnectionHeaders(http.Header{"Origin": {origin}}))...)
	nc.Close()
	return err
}

func TestWebSocketChecksTheOriginAndTheLogin(t *testing.T) {
	t.Parallel()
	s := start(t, embedded.Config{Token: "s3cret", WebSocketListen: "127.0.0.1:0", WebSocketOrigins: []string{"http://localhost:5173/", " " + site}})

	require.NoError(t, dialWebSocket(s, site, nats.Token("s3cret")))
	require.NoError(t, dialWebSocket(s, "http://localhost:5173", nats.Token("s3cret")))
	require.ErrorIs(t, dialWebSocket(s, site), nats.ErrAuthorization)
	for _, other := range []string{"https://example.com", "http://app.example.com", site + ":8443", "null"} {
		require.ErrorContains(t, dialWebSocket(s, other, nats.Token("s3cret")), "invalid websocket connection", other)
	}
	require.Empty(t, start(t, embedded.Config{}).WebSocketURL())
}

func TestWebSocketHasTheClientPortsTLS(t *testing.T) {
	t.Parallel()
	cert, key := selfSigned(t)
	clientCert, clientKey := selfSigned(t)
	s := start(t, embedded.Config{CertFile: cert, KeyFile: key, ClientCAFile: clientCert, WebSocketListen: "127.0.0.1:0", WebSocketOrigins: []string{"*"}})

	require.Contains(t, s.WebSocketURL(), "wss://")
	require.NoError(t, dialWebSocket(s, site, nats.RootCAs(cert), nats.ClientCert(clientCert, clientKey)))
	require.Error(t, dialWebSocket(s, site, nats.RootCAs(cert)))
}

func TestWebSocketRefusesUnsafeAndMistakenSettings(t *testing.T) {
	t.Parallel()
	refusal := func(listen string, origins ...string) error {
		_, err := embedded.Start(embedded.Config{WebSocketListen: listen, WebSocketOrigins: origins})
		return err
	}
	require.ErrorIs(t, refusal(":0", site), embedded.ErrExposed)
	require.ErrorIs(t, refusal("127.0.0.1:0", site, "*"), embedded.ErrExposed)
	require.ErrorContains(t, refusal("127.0.0.1:0"), "go together")
	require.ErrorContains(t, refusal("", site), "go together")
	for _, origin := range []string{"", "app.example.com", "localhost:5173", "ws://localhost", site + "/page", "https://*.example.com"} {
		require.ErrorContains(t, refusal("127.0.0.1:0", origin), "is not an origin", origin)
	}
}
