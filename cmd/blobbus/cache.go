package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/blobbus/blobbus/cachenode"
	"github.com/blobbus/blobbus/objectstore"
)

func cacheCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{Use: "cache", Short: "Use, warm and list the workers' caches"}
	cmd.AddCommand(cacheGetCommand(a), cacheWarmCommand(a), cacheListCommand(a))
	return cmd
}

func cacheGetCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "get KEY", Args: positional, ValidArgsFunction: a.completeKey,
		Short: "Print the path of a verified local copy",
		Long: `Print the path of a verified local copy of an artifact, fetching it if need be.

If a worker or another "cache get" is using the folder, that one is asked for
the copy. A copy that is already there needs no NATS.`,
		Example: `  java -jar "$(blobbus cache get "$KEY" --dir cache)"`,
	}
	var cfg cachenode.Config
	cmd.Flags().StringVar(&cfg.Dir, "dir", "", "the cache's `folder`")
	sizeVar(cmd.Flags(), &cfg.MaxBytes, "cache-size", 10<<30, "evict the least recently used files beyond this size")
	durationVar(cmd.Flags(), &cfg.Retention, "cache-retention", 30*time.Minute, "delete files that have gone unused for so long")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		key, err := parseKey(args[0])
		if err != nil {
			return err
		}
		if cfg.Dir == "" {
			return usagef("name the cache's folder with --dir")
		}
		if err := needPositive(cmd.Flags(), "cache-size", "cache-retention"); err != nil {
			return err
		}
		blobs, err := a.blobs()
		if _, down := errors.AsType[noNATSError](err); down && cacheHas(cfg.Dir, key) {
			blobs, err = a.blobsOffline()
		}
		if err != nil {
			return err
		}
		cfg.Logger = a.logger
		path, err := cachenode.Fetch(cmd.Context(), blobs, cfg, key)
		if err != nil {
			return blameArguments(err)
		}
		if isTerminal(a.stdout) {
			path = printable(path)
		}
		_, err = fmt.Fprintln(a.stdout, path)
		return err
	}
	return cmd
}

func cacheHas(dir string, key objectstore.Key) bool {
	entries, _ := cachenode.ReadDir(dir)
	return slices.ContainsFunc(entries, func(e cachenode.Entry) bool { return e.Key == key && e.Complete })
}

// cacheNodeFlags gives cmd the flags that choose nodes.
func cacheNodeFlags(cmd *cobra.Command) func() []cachenode.Option {
	names := cmd.Flags().StringArray("worker", nil, "only the worker of this `name`; may be repeated")
	var wait time.Duration
	durationVar(cmd.Flags(), &wait, "wait", 0, "how long to listen for workers: 500ms, or 5s with --worker")
	return func() []cachenode.Option {
		return []cachenode.Option{cachenode.WithNodes(*names...), cachenode.WithWait(wait)}
	}
}

func cacheWarmCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "warm JOB", Args: positional, ValidArgsFunction: a.completeJob,
		Short: "Have every worker fetch a job's artifacts",
		Long:  "Have every worker's cache fetch a job's artifacts, and report which are ready.\nThe exit code is 1 unless all are.",
		Example: `  blobbus cache warm build-7
  blobbus cache warm build-7 --worker w1 --worker w2`,
	}
	options, asJSON := cacheNodeFlags(cmd), jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if args[0] == "" {
			return usagef("JOB is empty")
		}
		blobs, err := a.blobs()
		if err != nil {
			return err
		}
		report, err := cachenode.Warm(cmd.Context(), blobs, args[0], options()...)
		if err != nil {
			return blameArguments(err)
		}
		return cachePrintReadiness(a, report, *asJSON)
	}
	return cmd
}

func cachePrintReadiness(a *app, report []cachenode.Readiness, asJSON bool) (err error) {
	type row struct {
		Worker string `json:"worker"`
		Ready  bool   `json:"ready"`
		Files  int    `json:"files"`
		Bytes  int64  `json:"bytes"`
		Error  string `json:"error,omitempty"`
	}
	rows, failed := make([]row, len(report)), 0
	t := a.table("WORKER", "FILES", "SIZE", "STATE")
	for i, r := range report {
		rows[i] = row{Worker: r.Node, Ready: r.Err == nil, Files: r.Files, Bytes: r.Bytes}
		state := "ready"
		if r.Err != nil {
			failed++
			rows[i].Error, state = r.Err.Error(), "failed: "+r.Err.Error()
		}
		t.row(r.Node, r.Files, formatSize(r.Bytes), state)
	}
	if asJSON {
		err = a.printJSON(rows)
	} else {
		err = t.flush()
	}
	if err == nil && failed > 0 {
		err = fmt.Errorf("%d of %d workers are not ready", failed, len(report))
	}
	return err
}

func cacheListCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "ls", Args: positional,
		Short: "List the workers' caches, or the files in one",
		Example: `  blobbus cache ls
  blobbus cache ls --dir cache`,
	}
	dir := cmd.Flags().String("dir", "", "list the files in this cache `folder`, which needs no NATS")
	options, asJSON := cacheNodeFlags(cmd), jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *dir != "" {
			return cacheListFiles(a, *dir, *asJSON)
		}
		return cacheListNodes(cmd.Context(), a, options(), *asJSON)
	}
	return cmd
}

func cacheListFiles(a *app, dir string, asJSON bool) error {
	entries, err := cachenode.ReadDir(dir)
	if err != nil {
		return err
	}
	if asJSON {
		return a.printJSON(entries)
	}
	t := a.table("KEY", "SIZE", "STATE", "LAST USED")
	for _, e := range entries {
		state := "complete"
		if !e.Complete {
			state = "partial"
		}
		t.row(e.Key, formatSize(e.Size), state, formatTime(e.LastUsed))
	}
	return t.flush()
}

func cacheListNodes(ctx context.Context, a *app, options []cachenode.Option, asJSON bool) error {
	blobs, err := a.blobs()
	if err != nil {
		return err
	}
	nodes, err := cachenode.Nodes(ctx, blobs, options...)
	if err != nil {
		return err
	}
	if asJSON {
		return a.printJSON(append([]cachenode.Stats{}, nodes...))
	}
	t := a.table("WORKER", "FILES", "OPEN", "SIZE", "LIMIT", "HITS", "MISSES", "EVICTED", "DAMAGED", "FOLDER")
	for _, n := range nodes {
		t.row(n.Name, n.Files, n.Open, formatSize(n.Bytes), formatSize(n.MaxBytes), n.Hits, n.Misses, n.Evictions, n.ChecksumFailures, n.Dir)
	}
	return t.flush()
}
