package embedded_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"log/slog"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"
	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/bus/embedded"
)

// selfSigned returns the files of a certificate for 127.0.0.1 that is its own authority.
func selfSigned(t *testing.T) (certFile, keyFile string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)
	return writeFile(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}))),
		writeFile(t, string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})))
}

func newNKey(t *testing.T) (public string, login nats.Option) {
	pair, err := nkeys.CreateUser()
	require.NoError(t, err)
	public, err = pair.PublicKey()
	require.NoError(t, err)
	return public, nats.Nkey(public, pair.Sign)
}

func dial(s *embedded.Server, opts ...nats.Option) error {
	nc, err := nats.Connect(s.URL(), append(opts, nats.Timeout(30*time.Second))...)
	if err == nil {
		nc.Close()
	}
	return err
}

func debugLog() (*logBuffer, *slog.Logger) {
	var log logBuffer
	return &log, slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))
}

func TestOnlyTheConfiguredLoginsPass(t *testing.T) {
	t.Parallel()
	public, nkey := newNKey(t)
	_, otherNKey := newNKey(t)
	password, token := nats.UserInfo("ada", "s3cret-password"), nats.Token("s3cret-token")
	for name, c := range map[string]struct {
		cfg       embedded.Config
		good, bad []nats.Option
	}{
		"password": {embedded.Config{User: "ada", Password: "s3cret-password"}, []nats.Option{password}, []nats.Option{token, nkey}},
		"token":    {embedded.Config{Token: "s3cret-token"}, []nats.Option{token}, []nats.Option{password, nkey}},
		"nkey":     {embedded.Config{NKeys: []string{public}}, []nats.Option{nkey}, []nats.Option{password, token}},
		"all": {embedded.Config{User: "ada", Password: "s3cret-password", Token: "s3cret-token", NKeys: []string{public}},
			[]nats.Option{password, token, nkey}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			log, logger := debugLog()
			c.cfg.Logger = logger
			s := start(t, c.cfg)
			connect(t, s)
			for _, login := range c.good {
				require.NoError(t, dial(s, login))
			}
			for _, login := range append(c.bad, nats.Name("no login"), otherNKey, nats.UserInfo("ada", "s3cret-typo"), nats.Token("s3cret-typo")) {
				require.ErrorContains(t, dial(s, login), "Authorization Violation")
			}
			require.Contains(t, log.String(), "authentication error")
			require.NotContains(t, log.String(), "s3cret")
		})
	}
}

func TestTLSChecksBothSides(t *testing.T) {
	t.Parallel()
	cert, key := selfSigned(t)
	clientCert, clientKey := selfSigned(t)
	s := start(t, embedded.Config{CertFile: cert, KeyFile: key, ClientCAFile: clientCert})

	require.NoError(t, connect(t, s).Flush())
	require.NoError(t, dial(s, nats.RootCAs(cert), nats.ClientCert(clientCert, clientKey)))
	require.ErrorContains(t, dial(s, nats.ClientCert(clientCert, clientKey)), "x509")
	require.Error(t, dial(s, nats.RootCAs(cert)))
	require.Error(t, dial(s, nats.RootCAs(cert), nats.ClientCert(cert, key)))
}

func TestRoutesAdmitOnlyNodesWithTheSecret(t *testing.T) {
	t.Parallel()
	cert, key := selfSigned(t)
	otherCert, otherKey := selfSigned(t)
	for name, c := range map[string]struct {
		member, stranger embedded.Config
		refusal          string
	}{
		"token": {embedded.Config{ClusterToken: "s3cret/@:"}, embedded.Config{ClusterToken: "s3cret-typo"}, "authentication error"},
		"certificate": {embedded.Config{CertFile: cert, KeyFile: key, ClusterCAFile: cert},
			embedded.Config{CertFile: otherCert, KeyFile: otherKey, ClusterCAFile: cert}, "handshake error"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			log, logger := debugLog()
			first := freeAddress(t)
			node := func(cfg embedded.Config, name, address string) *nats.Conn {
				cfg.Name, cfg.ClusterListen, cfg.Routes, cfg.Logger = name, address, []string{first}, logger
				return connect(t, start(t, cfg))
			}
			_, err := node(c.member, "a", first).Subscribe("ping", func(m *nats.Msg) { _ = m.Respond(nil) })
			require.NoError(t, err)
			reaches := func(nc *nats.Conn) bool {
				_, err := nc.Request("ping", nil, time.Second)
				return err == nil
			}

			stranger := node(c.stranger, "b", "127.0.0.1:0")
			require.Eventually(t, func() bool { return strings.Contains(log.String(), c.refusal) }, time.Minute, 10*time.Millisecond)
			member := node(c.member, "c", "127.0.0.1:0")
			require.Eventually(t, func() bool { return reaches(member) }, time.Minute, 10*time.Millisecond)
			require.False(t, reaches(stranger))
			require.NotContains(t, log.String(), "s3cret")
		})
	}
}

func TestOpenAddressNeedsAuthentication(t *testing.T) {
	t.Parallel()
	cert, key := selfSigned(t)
	routes := []string{freeAddress(t)}
	for name, cfg := range map[string]embedded.Config{
		"all interfaces":      {Listen: ":0"},
		"IPv6":                {Listen: "[::]:0"},
		"TLS alone":           {Listen: ":0", CertFile: cert, KeyFile: key},
		"routes":              {Token: "t", ClusterListen: ":0", Routes: routes},
		"file":                {ConfigFile: writeFile(t, "listen: 0.0.0.0:-1")},
		"default user":        {Listen: ":0", ConfigFile: writeFile(t, "authorization { users: [{user: a, password: b}] }\nno_auth_user: a")},
		"system account only": {Listen: ":0", ConfigFile: writeFile(t, "accounts { $SYS { users: [{user: a, password: b}] } }")},
	} {
		_, err := embedded.Start(cfg)
		require.ErrorIs(t, err, embedded.ErrExposed, name)
	}

	// The folder is checked after the address, so these never listen.
	for name, cfg := range map[string]embedded.Config{
		"localhost":          {Listen: "localhost:0"},
		"told":               {Listen: ":0", ClusterListen: ":0", Routes: routes, AllowNoAuth: true},
		"tokens":             {Listen: ":0", Token: "t", ClusterListen: ":0", Routes: routes, ClusterToken: "t"},
		"certificates":       {Listen: ":0", ClusterListen: ":0", Routes: routes, CertFile: cert, KeyFile: key, ClientCAFile: cert, ClusterCAFile: cert},
		"accounts in a file": {Listen: ":0", ConfigFile: writeFile(t, "accounts { A { users: [{user: a, password: b}] } }")},
	} {
		cfg.Dir = writeFile(t, "")
		_, err := embedded.Start(cfg)
		require.ErrorContains(t, err, "as the data folder", name)
	}
}
