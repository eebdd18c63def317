package cachecmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/blobbus/blobbus/cachenode"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/cli"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/settings"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/terminal"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/usage"
	"github.com/blobbus/blobbus/objectstore"
)

// RolloutCommands returns the commands of "blobbus name" that ask the workers.
func RolloutCommands(a *cli.App) []*cobra.Command {
	status := rolloutCommand(a, nil, &cobra.Command{
		Use:     "status NAME",
		Short:   "Show which workers have which version of a name",
		Long:    "Show which workers have which version of a name.\nThe exit code is 1 unless all have the current one.",
		Example: `  blobbus name status model:latest`,
	})
	var timeout time.Duration
	wait := rolloutCommand(a, &timeout, &cobra.Command{
		Use:   "wait NAME",
		Short: "Wait until every worker that follows a name has its current version",
		Long: `Wait until every worker that follows a name has its current version, and show them.
A worker that is down from the start is waited for only if --worker names it.`,
		Example: `  blobbus name wait model:latest
  blobbus name wait model:latest --worker w1 --worker w2 --timeout 1h`,
	})
	settings.DurationVar(wait.Flags(), &timeout, "timeout", 10*time.Minute, "give up after this long; 0 for never")
	return []*cobra.Command{status, wait}
}

// rolloutCommand completes a command that asks once, or until a timeout if it has one.
func rolloutCommand(a *cli.App, timeout *time.Duration, cmd *cobra.Command) *cobra.Command {
	cmd.Args, cmd.ValidArgsFunction = usage.Positional, a.CompleteName
	options, asJSON := nodeFlags(cmd), terminal.JSONFlag(cmd)
	cmd.RunE = a.WithName(func(ctx context.Context, blobs *objectstore.Client, name objectstore.Name, _ []string) error {
		var last cachenode.Rollout
		var failure error
		began := time.Now()
		for r, err := range cachenode.WatchRollout(ctx, blobs, name, options()...) {
			if failure = err; err != nil {
				break
			}
			if timeout != nil && r.Pending() > 0 && r.Pending() != last.Pending() {
				fmt.Fprintf(a.Stderr, "waiting for %d of %d workers\n", r.Pending(), len(r.Followers))
			}
			if last = r; timeout == nil || *timeout > 0 && time.Since(began) >= *timeout {
				break
			}
		}
		if last.Followers == nil {
			return failure
		}
		if failure == nil && last.Pending() > 0 {
			failure = fmt.Errorf("%d of %d workers lack version %d of %s", last.Pending(), len(last.Followers), last.Version, name)
		}
		return errors.Join(printRollout(a, last, *asJSON), failure)
	})
	return cmd
}

func printRollout(a *cli.App, r cachenode.Rollout, asJSON bool) error {
	if asJSON {
		return a.PrintJSON(r)
	}
	t := a.Table("WORKER", "VERSION", "PATH", "STATE")
	for _, f := range r.Followers {
		version, state := "", "ready"
		if f.Version > 0 {
			version = fmt.Sprint(f.Version)
		}
		if !f.Ready {
			state = "behind: " + cmp.Or(f.Error, "fetching")
		}
		t.Row(f.Node, version, f.Path, state)
	}
	return t.Flush()
}
