// Package cli runs a command line, and gives each command its global flags,
// its files and its connection.
package cli

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/blobbus/blobbus/cmd/blobbus/internal/connection"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/discovery"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/terminal"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/usage"
	"github.com/blobbus/blobbus/objectstore"
)

// An App is what all commands share: the standard streams, the global flags
// and one connection to NATS.
type App struct {
	terminal.Streams
	Version string

	Namespace, Domain   string
	Connection          connection.Settings
	logLevel, logFormat string

	Logger *slog.Logger // set before any command runs
	Conn   *nats.Conn   // set by Connect
}

// Connect returns the command's connection, dialling it the first time. It
// reconnects for ever, and is closed when the command returns.
func (a *App) Connect(options ...nats.Option) (_ *nats.Conn, err error) {
	if a.Conn == nil {
		var domain string
		a.Conn, domain, err = a.Connection.Dial(a.Logger, options...)
		a.Domain = cmp.Or(a.Domain, domain)
	}
	return a.Conn, err
}

// Disconnect sends what is still buffered, such as a last acknowledgement.
func (a *App) Disconnect() {
	if a.Conn == nil {
		return
	}
	if a.Conn.IsConnected() {
		_ = a.Conn.FlushTimeout(2 * time.Second)
	}
	a.Conn.Close()
	a.Conn = nil
}

// Blobs returns a BlobClient on the command's connection.
func (a *App) Blobs() (*objectstore.Client, error) {
	nc, err := a.Connect()
	if err != nil {
		return nil, err
	}
	blobs, err := objectstore.New(nc,
		objectstore.WithNamespace(a.Namespace), objectstore.WithDomain(a.Domain), objectstore.WithLogger(a.Logger))
	if err != nil {
		return nil, usage.Error{Err: err}
	}
	return blobs, nil
}

// BlobsOffline is for a command that has work to do from local files after
// Blobs has failed with a [connection.DownError]. It returns a BlobClient whose
// connection comes up whenever NATS does.
func (a *App) BlobsOffline() (*objectstore.Client, error) {
	if _, err := a.Connect(nats.RetryOnFailedConnect(true)); err != nil {
		return nil, err
	}
	return a.Blobs()
}

// Service describes this process to "nats micro", with one fact besides its
// namespace and host.
func (a *App) Service(kind discovery.Kind, name, value string) *discovery.Service {
	host, _ := os.Hostname() // It is only a hint.
	return discovery.New(kind, a.Version, map[string]string{"namespace": a.Namespace, "host": host, name: value})
}

// WithKey makes the RunE of a command whose first argument is a KEY, or a name for one.
func (a *App) WithKey(run func(ctx context.Context, blobs *objectstore.Client, key objectstore.Key, rest []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		blob, err := usage.ParseLocator(args[0])
		if err != nil {
			return err
		}
		blobs, err := a.Blobs()
		if err != nil {
			return err
		}
		key, err := blobs.Names().Resolve(cmd.Context(), blob)
		if err != nil {
			return err
		}
		return usage.BlameArguments(run(cmd.Context(), blobs, key, args[1:]))
	}
}

// WithName makes the RunE of a command whose first argument is a NAME.
func (a *App) WithName(run func(ctx context.Context, blobs *objectstore.Client, name objectstore.Name, rest []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		name, err := objectstore.ParseName(args[0])
		if err != nil {
			return usage.Error{Err: err}
		}
		blobs, err := a.Blobs()
		if err != nil {
			return err
		}
		return usage.BlameArguments(run(cmd.Context(), blobs, name, args[1:]))
	}
}
