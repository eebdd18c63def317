package embedded

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/nats-io/nats-server/v2/server"
)

// anyOrigin in Config.WebSocketOrigins admits every web page.
const anyOrigin = "*"

// addWebSocket opens the WebSocket port under the logins and the TLS that opts
// already has for the client port.
func (cfg Config) addWebSocket(opts *server.Options) (err error) {
	if (cfg.WebSocketListen == "") != (len(cfg.WebSocketOrigins) == 0) {
		return errors.New("a WebSocket address and its allowed origins go together")
	}
	if cfg.WebSocketListen == "" {
		return nil
	}
	ws := &opts.Websocket
	if ws.Host, ws.Port, err = splitAddress(cfg.WebSocketListen); err != nil {
		return err
	}
	if opts.TLSConfig != nil {
		ws.TLSConfig, ws.TLSMap, ws.TLSPinnedCerts = opts.TLSConfig.Clone(), opts.TLSMap, opts.TLSPinnedCerts
	}
	ws.NoTLS = ws.TLSConfig == nil

	ws.AllowedOrigins = nil
	for _, origin := range cfg.WebSocketOrigins {
		origin = strings.TrimSpace(origin)
		if err := checkOrigin(origin); err != nil {
			return err
		}
		ws.AllowedOrigins = append(ws.AllowedOrigins, origin)
	}
	everyPage := slices.Contains(ws.AllowedOrigins, anyOrigin)
	if everyPage {
		ws.AllowedOrigins = nil
	}

	switch {
	case cfg.AllowNoAuth, clientsAuthenticate(opts) && ws.NoAuthUser == "":
	case !isLoopback(ws.Host):
		return fmt.Errorf("WebSocket clients would need no authentication on %s: %w", cfg.WebSocketListen, ErrExposed)
	case everyPage: // Loopback is no protection from a page that is open in a browser on this machine.
		return fmt.Errorf("any web page would need no authentication on %s: %w", cfg.WebSocketListen, ErrExposed)
	}
	return nil
}

func checkOrigin(origin string) error {
	if origin == anyOrigin {
		return nil
	}
	u, err := url.Parse(origin)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || strings.Contains(u.Host, "*") ||
		!strings.EqualFold(strings.TrimSuffix(origin, "/"), u.Scheme+"://"+u.Host) {
		return fmt.Errorf("%q is not an origin: write a scheme, a host and maybe a port, such as https://app.example.com, or * alone for any", origin)
	}
	return nil
}

// WebSocketURL returns the address that browsers connect to, or "" if the
// server has no WebSocket port.
func (s *Server) WebSocketURL() string { return s.webSocketURL }
