// Package connection reaches NATS with the NATS CLI's flags, variables and
// contexts.
package connection

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/pflag"

	"github.com/blobbus/blobbus/cmd/blobbus/internal/discovery"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/settings"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/usage"
)

// Settings say how to reach NATS. Their flags and variables are those of the
// NATS CLI.
type Settings struct {
	Context     string
	URL         string
	User        string
	Password    string
	Token       string
	Creds       string
	NKey        string
	Cert        string
	Key         string
	CA          string
	TLSFirst    bool
	InboxPrefix string
}

func (c *Settings) AddFlags(flags *pflag.FlagSet) {
	add := func(p *string, name, short, variable, help string) {
		flags.StringVarP(p, name, short, "", help+" ($"+variable+")")
		settings.AlsoFromEnv(flags, name, variable)
	}
	add(&c.URL, "server", "s", "NATS_URL", "NATS `urls`, with commas between; "+nats.DefaultURL+" by default")
	add(&c.Context, "context", "", "NATS_CONTEXT", "a NATS CLI context, by `name` or file")
	add(&c.User, "user", "", "NATS_USER", "user `name`, or a token if there is no password")
	add(&c.Password, "password", "", "NATS_PASSWORD", "the user's `password`")
	add(&c.Token, "token", "", "NATS_TOKEN", "authentication `token`")
	add(&c.Creds, "creds", "", "NATS_CREDS", "credentials `file`")
	add(&c.NKey, "nkey", "", "NATS_NKEY", "nkey seed `file`")
	add(&c.Cert, "tlscert", "", "NATS_CERT", "client certificate `file`")
	add(&c.Key, "tlskey", "", "NATS_KEY", "the client certificate's key `file`")
	add(&c.CA, "tlsca", "", "NATS_CA", "`file` of certificate authorities to trust")
	flags.BoolVar(&c.TLSFirst, "tlsfirst", false, "shake hands for TLS before the server's greeting")
	flags.StringVar(&c.InboxPrefix, "inbox-prefix", "", "`prefix` for reply subjects, instead of _INBOX")
}

// Options turns the settings into those of nats.go.
func (c Settings) Options() ([]nats.Option, error) {
	for _, path := range []string{c.Creds, c.NKey, c.Cert, c.Key, c.CA} {
		if _, err := os.Stat(path); path != "" && err != nil {
			return nil, fmt.Errorf("cannot read %s: %w", hideSecret(path), usage.PathCause(err))
		}
	}
	if (c.Cert == "") != (c.Key == "") {
		return nil, usage.Errorf("--tlscert and --tlskey go together")
	}
	var options []nats.Option
	if c.Password != "" {
		options = append(options, nats.UserInfo(c.User, c.Password))
	} else if token := cmp.Or(c.Token, c.User); token != "" {
		options = append(options, nats.Token(token))
	}
	if c.Creds != "" {
		options = append(options, nats.UserCredentials(c.Creds))
	}
	if c.NKey != "" {
		option, err := NKeyOption(c.NKey)
		if err != nil {
			return nil, err
		}
		options = append(options, option)
	}
	if c.Cert != "" {
		options = append(options, nats.ClientCert(c.Cert, c.Key))
	}
	if c.CA != "" {
		options = append(options, nats.RootCAs(c.CA))
	}
	if c.TLSFirst {
		options = append(options, nats.TLSHandshakeFirst())
	}
	if c.InboxPrefix != "" {
		options = append(options, nats.CustomInboxPrefix(c.InboxPrefix))
	}
	return options, nil
}

func NKeyOption(seedFile string) (nats.Option, error) {
	option, err := nats.NkeyOptionFromSeed(seedFile)
	if err != nil {
		return nil, fmt.Errorf("no user's nkey seed in %s: %w", hideSecret(seedFile), usage.PathCause(err))
	}
	return option, nil
}

// hideSecret guards against a seed or key that was given in place of its file.
func hideSecret(path string) string {
	if strings.Contains(path, "-----") || strings.Contains(strings.ToLower(path), "data:") || strings.HasPrefix(path, "SU") && len(path) == 58 {
		return "a file named like a secret (give the path, not the contents)"
	}
	return path
}

// Dial connects. It also returns the JetStream domain that the context names.
func (c Settings) Dial(logger *slog.Logger, more ...nats.Option) (nc *nats.Conn, domain string, err error) {
	t, err := c.target()
	if err != nil {
		return nil, "", err
	}
	if nc, err = nats.Connect(t.urls, slices.Concat(t.options, StayConnected(logger), more)...); err != nil {
		return nil, "", Explain(t.urls, err)
	}
	return nc, t.domain, nil
}

// StayConnected keeps a connection up and logs what happens to it.
func StayConnected(logger *slog.Logger) []nats.Option {
	return []nats.Option{
		nats.Name("blobbus"),
		nats.Timeout(10 * time.Second),
		nats.MaxReconnects(-1),
		nats.ReconnectWait(250 * time.Millisecond),
		nats.IgnoreAuthErrorAbort(),
		nats.PingInterval(5 * time.Second),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) {
			if err != nil {
				logger.Warn("lost the connection to NATS", "error", err)
			}
		}),
		nats.ReconnectHandler(func(nc *nats.Conn) {
			logger.Info("connected to NATS again", "url", RedactURLs(nc.ConnectedUrl()))
		}),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			if discovery.IsRefusal(err) {
				logger.Debug(`this process is hidden from "nats micro ls"`, "reason", err)
				return
			}
			logger.Warn("NATS reported an error", "error", err)
		}),
	}
}

// A DownError holds the URLs at which nothing answered.
type DownError string

func (e DownError) Error() string {
	return fmt.Sprintf("no NATS server answers at %s: start one with \"blobbus serve\", or name yours with --server", string(e))
}

func Explain(urls string, err error) error {
	shown := RedactURLs(urls)
	_, refused := errors.AsType[*net.OpError](err)
	switch {
	case errors.Is(err, nats.ErrAuthorization) || strings.Contains(strings.ToLower(err.Error()), "authorization violation"):
		return fmt.Errorf("NATS at %s refused the login: check --user and --password, --token, --nkey or --creds", shown)
	case strings.Contains(err.Error(), "tls:") || strings.Contains(err.Error(), "x509:"):
		return fmt.Errorf("TLS with NATS at %s failed: %w: check --tlsca, --tlscert and --tlskey", shown, err)
	case errors.Is(err, nats.ErrNoServers) || refused:
		return DownError(shown)
	case shown != urls && strings.HasPrefix(err.Error(), "parse "):
		// The parser's error would quote the password.
		return usage.Errorf("--server %s is not a URL: percent-encode its password, or use --password", shown)
	}
	return fmt.Errorf("cannot connect to NATS at %s: %w", shown, err)
}

var natsScheme = regexp.MustCompile(`(^|,)\s*(nats|tls|wss?)://`)

// RedactURLs drops users, passwords and tokens from a list of URLs, even from
// one that does not parse.
func RedactURLs(urls string) string {
	var shown []string
	rest := urls
	for {
		before, after, found := strings.Cut(rest, "@")
		if !found {
			return strings.Join(append(shown, rest), "")
		}
		// A password may hold commas and "@" itself, so keep only what ends
		// in a scheme of NATS.
		if at := natsScheme.FindAllStringIndex(before, -1); at != nil {
			shown = append(shown, before[:at[len(at)-1][1]])
		}
		rest = after
	}
}
