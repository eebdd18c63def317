package embedded

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"
)

// ErrExposed refuses to listen beyond loopback without authentication.
var ErrExposed = errors.New("anyone who reaches it could read and delete every blob")

// routeUser is the name under which nodes present the ClusterToken.
const routeUser = "blobbus"

// secure adds authentication and TLS to opts. If clients must log in, it
// also admits ownKey, the public key of this process's own login.
func (cfg Config) secure(opts *server.Options, ownKey string) error {
	if err := cfg.addTLS(opts); err != nil {
		return err
	}
	if cfg.ClusterToken != "" {
		opts.Cluster.Username, opts.Cluster.Password = routeUser, cfg.ClusterToken
		for _, route := range opts.Routes {
			route.User = url.UserPassword(routeUser, cfg.ClusterToken)
		}
	}

	if (cfg.User == "") != (cfg.Password == "") {
		return errors.New("a user and a password go together")
	}
	if !cfg.requiresLogin() {
		return nil
	}
	if cfg.User != "" {
		opts.Users = append(opts.Users, &server.User{Username: cfg.User, Password: cfg.Password})
	}
	opts.Authorization = cmp.Or(cfg.Token, opts.Authorization)
	for i, key := range cfg.NKeys {
		if key = strings.TrimSpace(key); !nkeys.IsValidPublicUserKey(key) { // Not quoted: it may be a seed.
			return fmt.Errorf("nkey number %d is not a user's public key, which starts with U", i+1)
		}
		opts.Nkeys = append(opts.Nkeys, &server.NkeyUser{Nkey: key})
	}
	opts.Nkeys = append(opts.Nkeys, &server.NkeyUser{Nkey: ownKey})
	return nil
}

func (cfg Config) requiresLogin() bool {
	return cfg.User != "" || cfg.Token != "" || len(cfg.NKeys) > 0
}

// newLogin makes a key that never leaves memory. It works where the configured
// secrets cannot be replayed: with public keys alone, or a hashed password.
func newLogin() (login nats.Option, publicKey string, err error) {
	key, err := nkeys.CreateUser()
	if err != nil {
		return nil, "", err
	}
	publicKey, err = key.PublicKey()
	return nats.Nkey(publicKey, key.Sign), publicKey, err
}

func (cfg Config) addTLS(opts *server.Options) (err error) {
	if cfg.CertFile+cfg.KeyFile+cfg.ClientCAFile+cfg.ClusterCAFile == "" {
		return nil
	}
	if cfg.CertFile == "" || cfg.KeyFile == "" {
		return errors.New("TLS needs both a certificate and its key")
	}
	if opts.TLSConfig, err = cfg.loadTLS(cfg.ClientCAFile); err != nil {
		return err
	}
	opts.TLS, opts.TLSVerify = true, cfg.ClientCAFile != ""
	if opts.Cluster.Port != 0 {
		opts.Cluster.TLSConfig, err = cfg.loadTLS(cfg.ClusterCAFile)
	}
	return err
}

func (cfg Config) loadTLS(caFile string) (*tls.Config, error) {
	config, err := server.GenTLSConfig(&server.TLSConfigOpts{
		CertFile: cfg.CertFile, KeyFile: cfg.KeyFile, CaFile: caFile, Verify: caFile != "",
	})
	if err != nil {
		return nil, fmt.Errorf("load the TLS files: %w", err)
	}
	config.RootCAs = config.ClientCAs // A node dials its peers as well.
	return config, nil
}

func (cfg Config) checkExposure(opts *server.Options) error {
	exposed := func(who, host string, port int) error {
		address := net.JoinHostPort(host, strconv.Itoa(max(port, 0)))
		return fmt.Errorf("%s would need no authentication on %s: %w", who, address, ErrExposed)
	}
	switch cluster := opts.Cluster; {
	case cfg.AllowNoAuth:
	case !isLoopback(opts.Host) && !clientsAuthenticate(opts):
		return exposed("clients", opts.Host, opts.Port)
	case cluster.Port != 0 && !isLoopback(cluster.Host) && cluster.Username == "" && !verifiesPeers(cluster.TLSConfig):
		return exposed("cluster nodes", cluster.Host, cluster.Port)
	}
	return nil
}

func clientsAuthenticate(opts *server.Options) bool {
	if verifiesPeers(opts.TLSConfig) {
		return true
	}
	// With users in the system account alone, nats-server lets everyone else
	// into the default account.
	system := cmp.Or(opts.SystemAccount, server.DEFAULT_SYSTEM_ACCOUNT)
	ordinary := func(account *server.Account) bool { return account == nil || account.Name != system }
	return opts.NoAuthUser == "" && (opts.Username != "" || opts.Authorization != "" ||
		len(opts.TrustedOperators)+len(opts.TrustedKeys) > 0 ||
		slices.ContainsFunc(opts.Users, func(u *server.User) bool { return ordinary(u.Account) }) ||
		slices.ContainsFunc(opts.Nkeys, func(u *server.NkeyUser) bool { return ordinary(u.Account) }))
}

func verifiesPeers(config *tls.Config) bool {
	return config != nil && config.ClientAuth == tls.RequireAndVerifyClientCert
}

func isLoopback(host string) bool {
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}
