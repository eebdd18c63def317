// Package cachecmd has the commands that use, warm and list workers' caches.
package cachecmd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/blobbus/blobbus/cachenode"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/cli"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/connection"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/settings"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/terminal"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/usage"
	"github.com/blobbus/blobbus/objectstore"
)

// Command returns "blobbus cache".
func Command(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{Use: "cache", Short: "Use, warm and list the workers' caches"}
	cmd.AddCommand(getCommand(a), warmCommand(a), listCommand(a))
	return cmd
}

func getCommand(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use: "get KEY", Args: usage.Positional, ValidArgsFunction: a.CompleteKey,
		Short: "Print the path of a verified local copy",
		Long: `Print the path of a verified local copy of an artifact or a folder, fetching it
if need be. KEY may be a name.

If a worker or another "cache get" is using the folder, that one is asked for
the copy. A copy that is already there needs no NATS, if KEY is a key.`,
		Example: `  java -jar "$(blobbus cache get "$KEY" --dir cache)"`,
	}
	var cfg cachenode.Config
	cmd.Flags().StringVar(&cfg.Dir, "dir", "", "the cache's `folder`")
	settings.SizeVar(cmd.Flags(), &cfg.MaxBytes, "cache-size", 10<<30, "evict the least recently used files beyond this size")
	settings.DurationVar(cmd.Flags(), &cfg.Retention, "cache-retention", 30*time.Minute, "delete files that have gone unused for so long")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		blob, err := usage.ParseLocator(args[0])
		if err != nil {
			return err
		}
		if cfg.Dir == "" {
			return usage.Errorf("name the cache's folder with --dir")
		}
		if err := settings.NeedPositive(cmd.Flags(), "cache-size", "cache-retention"); err != nil {
			return err
		}
		key, _ := blob.(objectstore.Key) // A name needs NATS.
		blobs, err := a.Blobs()
		if _, down := errors.AsType[connection.DownError](err); down && isCached(cfg.Dir, key) {
			blobs, err = a.BlobsOffline()
		}
		if err != nil {
			return err
		}
		if key, err = blobs.Names().Resolve(cmd.Context(), blob); err != nil {
			return err
		}
		cfg.Logger = a.Logger
		path, err := cachenode.Fetch(cmd.Context(), blobs, cfg, key)
		if err != nil {
			return usage.BlameArguments(err)
		}
		if terminal.IsTerminal(a.Stdout) {
			path = terminal.Printable(path)
		}
		_, err = fmt.Fprintln(a.Stdout, path)
		return err
	}
	return cmd
}

func isCached(dir string, key objectstore.Key) bool {
	entries, _ := cachenode.ReadDir(dir)
	return slices.ContainsFunc(entries, func(e cachenode.Entry) bool { return e.Key == key && e.Complete })
}

// nodeFlags gives cmd the flags that choose nodes.
func nodeFlags(cmd *cobra.Command) func() []cachenode.Option {
	names := cmd.Flags().StringArray("worker", nil, "only the worker of this `name`; may be repeated")
	var wait time.Duration
	settings.DurationVar(cmd.Flags(), &wait, "wait", 0, "how long to listen for workers: 500ms, or 5s with --worker")
	return func() []cachenode.Option {
		return []cachenode.Option{cachenode.WithNodes(*names...), cachenode.WithWait(wait)}
	}
}

func warmCommand(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use: "warm JOB", Args: usage.Positional, ValidArgsFunction: a.CompleteJob,
		Short: "Have every worker fetch a job's artifacts",
		Long:  "Have every worker's cache fetch a job's artifacts, and report which are ready.\nThe exit code is 1 unless all are.",
		Example: `  blobbus cache warm build-7
  blobbus cache warm build-7 --worker w1 --worker w2`,
	}
	options, asJSON := nodeFlags(cmd), terminal.JSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if args[0] == "" {
			return usage.Errorf("JOB is empty")
		}
		blobs, err := a.Blobs()
		if err != nil {
			return err
		}
		report, err := cachenode.Warm(cmd.Context(), blobs, args[0], options()...)
		if err != nil {
			return usage.BlameArguments(err)
		}
		return printReadiness(a, report, *asJSON)
	}
	return cmd
}

func printReadiness(a *cli.App, report []cachenode.Readiness, asJSON bool) (err error) {
	type row struct {
		Worker string `json:"worker"`
		Ready  bool   `json:"ready"`
		Files  int    `json:"files"`
		Bytes  int64  `json:"bytes"`
		Error  string `json:"error,omitempty"`
	}
	rows, failed := make([]row, len(report)), 0
	t := a.Table("WORKER", "FILES", "SIZE", "STATE")
	for i, r := range report {
		rows[i] = row{Worker: r.Node, Ready: r.Err == nil, Files: r.Files, Bytes: r.Bytes}
		state := "ready"
		if r.Err != nil {
			failed++
			rows[i].Error, state = r.Err.Error(), "failed: "+r.Err.Error()
		}
		t.Row(r.Node, r.Files, terminal.FormatSize(r.Bytes), state)
	}
	if asJSON {
		err = a.PrintJSON(rows)
	} else {
		err = t.Flush()
	}
	if err == nil && failed > 0 {
		err = fmt.Errorf("%d of %d workers are not ready", failed, len(report))
	}
	return err
}

func listCommand(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use: "ls", Args: usage.Positional,
		Short: "List the workers' caches, or the files in one",
		Example: `  blobbus cache ls
  blobbus cache ls --dir cache`,
	}
	dir := cmd.Flags().String("dir", "", "list the files in this cache `folder`, which needs no NATS")
	options, asJSON := nodeFlags(cmd), terminal.JSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *dir != "" {
			return listFiles(a, *dir, *asJSON)
		}
		return listNodes(cmd.Context(), a, options(), *asJSON)
	}
	return cmd
}

func listFiles(a *cli.App, dir string, asJSON bool) error {
	entries, err := cachenode.ReadDir(dir)
	if err != nil {
		return err
	}
	if asJSON {
		return a.PrintJSON(entries)
	}
	t := a.Table("KEY", "SIZE", "STATE", "LAST USED")
	for _, e := range entries {
		state := "complete"
		if !e.Complete {
			state = "partial"
		}
		t.Row(e.Key, terminal.FormatSize(e.Size), state, terminal.FormatTime(e.LastUsed))
	}
	return t.Flush()
}

func listNodes(ctx context.Context, a *cli.App, options []cachenode.Option, asJSON bool) error {
	blobs, err := a.Blobs()
	if err != nil {
		return err
	}
	nodes, err := cachenode.Nodes(ctx, blobs, options...)
	if err != nil {
		return err
	}
	if asJSON {
		return a.PrintJSON(append([]cachenode.Stats{}, nodes...))
	}
	t := a.Table("WORKER", "FILES", "OPEN", "SIZE", "LIMIT", "HITS", "MISSES", "EVICTED", "DAMAGED", "FOLDER")
	for _, n := range nodes {
		t.Row(n.Name, n.Files, n.Open, terminal.FormatSize(n.Bytes), terminal.FormatSize(n.MaxBytes), n.Hits, n.Misses, n.Evictions, n.ChecksumFailures, n.Dir)
	}
	return t.Flush()
}
