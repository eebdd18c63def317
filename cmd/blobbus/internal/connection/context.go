package connection

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/nats-io/jsm.go/natscontext"
	"github.com/nats-io/nats.go"

	"github.com/blobbus/blobbus/cmd/blobbus/internal/usage"
)

// A target is a NATS to connect to.
type target struct {
	urls    string
	domain  string
	options []nats.Option
}

// target fills what the flags left open from a NATS CLI context.
func (c Settings) target() (target, error) {
	saved, err := c.loadContext()
	if err != nil {
		return target{}, err
	}
	t := target{urls: cmp.Or(c.URL, nats.DefaultURL)}
	if saved != nil {
		t.urls, t.domain = saved.ServerURL(), saved.JSDomain()
		if t.options, err = optionsOf(saved); err != nil {
			return target{}, fmt.Errorf("cannot use NATS context %q: %w", saved.Name, err)
		}
		// The context has taken these in.
		c.Cert, c.Key, c.CA = "", "", ""
		if !c.hasLogin() {
			c.Password = ""
		}
	}
	own, err := c.Options()
	t.options = append(t.options, own...)
	return t, err
}

func (c Settings) hasLogin() bool { return c.User+c.Token+c.Creds+c.NKey != "" }

// loadContext returns the context that is named, or else the selected one, or
// nil. A selected context is passed over when --server is given, so that its
// secrets never go to another server.
func (c Settings) loadContext() (*natscontext.Context, error) {
	home, _ := os.UserHomeDir()
	dir := filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(home, ".config")), "nats")
	name := c.Context
	if name == "" && c.URL == "" {
		selected, _ := os.ReadFile(filepath.Join(dir, "context.txt"))
		name = strings.TrimSpace(string(selected))
	}
	if name == "" {
		return nil, nil
	}

	path := name
	if !strings.HasSuffix(name, ".json") {
		path = filepath.Join(dir, "context", name+".json")
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read NATS context %q at %s: %w", name, path, usage.PathCause(err))
	}
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &fields); err != nil {
		return nil, fmt.Errorf("%s is not a NATS context: %w", path, err)
	}
	if c.hasLogin() { // A login by flags replaces the saved one whole.
		for _, field := range []string{"user", "password", "token", "creds", "nkey", "user_jwt", "user_seed", "nsc"} {
			delete(fields, field)
		}
	}
	data, _ = json.Marshal(fields) // What was just decoded encodes.
	saved, err := natscontext.NewFromBytes(data, natscontext.WithServerURL(c.URL), natscontext.WithPassword(c.Password),
		natscontext.WithCertificate(c.Cert), natscontext.WithKey(c.Key), natscontext.WithCA(c.CA))
	if err != nil {
		return nil, fmt.Errorf("cannot use NATS context %q: %w", name, err)
	}
	saved.Name = name
	return saved, nil
}

// optionsOf reads a context's credentials. It tries the options out, because
// they open their files only then, and an error about a path could quote a secret
// that was given in its place.
func optionsOf(saved *natscontext.Context) ([]nats.Option, error) {
	options, err := saved.NATSOptions()
	if saved.User() != "" && saved.Password()+saved.Token() == "" {
		options = append(options, nats.Token(saved.User())) // As with --user.
	}
	var trial nats.Options
	for _, option := range options {
		err = cmp.Or(err, option(&trial))
	}
	if err == nil {
		return options, nil
	}
	text := err.Error()
	for _, path := range []string{saved.Creds(), saved.NKey(), saved.Certificate(), saved.Key(), saved.CA()} {
		text = strings.ReplaceAll(text, path, hideSecret(path))
	}
	return nil, errors.New(text)
}
