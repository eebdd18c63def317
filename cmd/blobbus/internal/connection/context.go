package connection

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/blobbus/blobbus/cmd/blobbus/internal/usage"
)

// withContext fills what the flags left open from a NATS CLI context: the one
// named, or else the selected one. A selected context is passed over when
// --server is given, so that its secrets never go to another server.
func (c Settings) withContext() (Settings, error) {
	home, _ := os.UserHomeDir()
	dir := filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(home, ".config")), "nats")
	name := c.Context
	if name == "" && c.URL == "" {
		selected, _ := os.ReadFile(filepath.Join(dir, "context.txt"))
		name = strings.TrimSpace(string(selected))
	}
	if name == "" {
		return c, nil
	}

	path := name
	if !strings.HasSuffix(name, ".json") {
		path = filepath.Join(dir, "context", name+".json")
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return c, fmt.Errorf("cannot read NATS context %q at %s: %w", name, path, usage.PathCause(err))
	}
	var saved Settings
	if err := json.Unmarshal([]byte(strings.TrimPrefix(string(data), "\ufeff")), &saved); err != nil {
		return c, fmt.Errorf("%s is not a NATS context: %w", path, err)
	}

	expand := func(path string) string {
		if rest, ok := strings.CutPrefix(path, "~"); ok {
			path = home + rest
		}
		return os.ExpandEnv(path)
	}
	if c.User+c.Token+c.Creds+c.NKey == "" { // a login by flags replaces the saved one whole
		c.User, c.Password, c.Token = saved.User, cmp.Or(c.Password, saved.Password), saved.Token
		c.Creds, c.NKey = expand(saved.Creds), expand(saved.NKey)
	}
	c.URL = cmp.Or(c.URL, saved.URL)
	c.Cert = cmp.Or(c.Cert, expand(saved.Cert))
	c.Key = cmp.Or(c.Key, expand(saved.Key))
	c.CA = cmp.Or(c.CA, expand(saved.CA))
	c.TLSFirst = c.TLSFirst || saved.TLSFirst
	c.InboxPrefix = cmp.Or(c.InboxPrefix, saved.InboxPrefix)
	c.Domain = saved.Domain
	return c, nil
}
