package console

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// An authority is a host in lower case and a port, which may be empty.
type authority struct{ host, port string }

func parseAuthority(s string) (authority, bool) {
	u, err := url.Parse("//" + s)
	if err != nil || u.Host != s || u.Hostname() == "" {
		return authority{}, false
	}
	return authority{strings.TrimSuffix(strings.ToLower(u.Hostname()), "."), u.Port()}, true
}

// A hostList keeps other sites' pages from using a visitor's browser to reach
// the console, whether under their own name (DNS rebinding) or under ours.
type hostList struct {
	names   []authority
	anyHost bool
}

func parseHosts(allowed []string) (hostList, error) {
	var l hostList
	for _, s := range allowed {
		s = strings.TrimSpace(s)
		if s == "*" {
			l.anyHost = true
			continue
		}
		a, ok := parseAuthority(s)
		if !ok || strings.ContainsAny(s, "*,") {
			return l, fmt.Errorf("--http-allow-host %q is not NAME or NAME:PORT: give one name, with no scheme, path or pattern", s)
		}
		l.names = append(l.names, a)
	}
	return l, nil
}

func (l hostList) check(r *http.Request) error {
	host, _ := parseAuthority(r.Host)
	if !l.allowsHost(host) {
		return fmt.Errorf("the host %q is not allowed: if that is this console's name, add it with --http-allow-host", r.Host)
	}
	if origin := r.Header.Get("Origin"); origin != "" && !l.allowsOrigin(origin, host) {
		return fmt.Errorf("the origin %q is not allowed: if that is this console's address, add its host with --http-allow-host", origin)
	}
	// An image or script tag sends no Origin, yet would start a transfer.
	// Following a shared link is the one thing another site may do.
	site := r.Header.Get("Sec-Fetch-Site")
	if (site == "cross-site" || site == "same-site") && r.Header.Get("Sec-Fetch-Dest") != "document" {
		return errors.New("another site's page may link to the console, but not load from it")
	}
	return nil
}

func (l hostList) allowsHost(a authority) bool {
	// Nobody else can point an address, or localhost, at this machine.
	if _, err := netip.ParseAddr(a.host); err == nil || a.host == "localhost" || l.anyHost {
		return true
	}
	return slices.ContainsFunc(l.names, func(n authority) bool {
		return n.host == a.host && (n.port == "" || n.port == a.port || a.port == "" && (n.port == "80" || n.port == "443"))
	})
}

// allowsOrigin is stricter than allowsHost: another port of an allowed host is
// another program.
func (l hostList) allowsOrigin(origin string, host authority) bool {
	scheme, rest, _ := strings.Cut(origin, "://")
	implied := map[string]string{"http": "80", "https": "443"}[scheme]
	o, ok := parseAuthority(rest)
	if !ok || implied == "" {
		return false
	}
	same := func(a authority) bool {
		return a == o || o.port == "" && a == authority{o.host, implied}
	}
	return same(host) || slices.ContainsFunc(l.names, same)
}
