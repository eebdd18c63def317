package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/blobbus/blobbus/cachenode/history"
	"github.com/blobbus/blobbus/objectstore"
)

func historyCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{Use: "history", Short: "Store and serve the archives of finished jobs"}
	cmd.AddCommand(historyImportCommand(a), historyServeCommand(a), historyListCommand(a), historyRemoveCommand(a))
	return cmd
}

func historyImportCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "import PATH...", Args: positional,
		Short: "Store archives in Flink's format",
		Long: `Store archives in Flink's format, from files, folders or "-" for stdin.

Each stored archive prints as its type, id and key. A bad file is reported,
the others are stored, and the exit code is 1.`,
		Example: `  blobbus history import completed-jobs/
  blobbus history import --watch /flink/completed-jobs`,
	}
	watch := cmd.Flags().Bool("watch", false, "keep importing new and changed files")
	var interval time.Duration
	durationVar(cmd.Flags(), &interval, "watch-interval", time.Second, "how often --watch looks")
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		if *watch && slices.Contains(paths, "-") {
			return usagef("--watch needs files or folders, not stdin")
		}
		if err := needPositive(cmd.Flags(), "watch-interval"); err != nil {
			return err
		}
		blobs, err := a.blobs()
		if err != nil {
			return err
		}
		if !*watch {
			return historyImport(cmd.Context(), a, blobs, paths)
		}
		a.logger.Info("ready", "watching", strings.Join(paths, ", "))
		for result := range history.Watch(cmd.Context(), blobs, interval, paths...) {
			historyReport(a, result)
		}
		return nil
	}
	return cmd
}

func historyImport(ctx context.Context, a *app, blobs *objectstore.Client, paths []string) error {
	files, failed := 0, 0
	for _, path := range paths {
		results := history.ImportPath(ctx, blobs, path)
		if path == "-" {
			results = slices.Values([]history.Imported{historyImportStdin(ctx, a, blobs)})
		}
		for result := range results {
			// These would fail every file alike.
			if ctx.Err() != nil || errors.Is(result.Err, objectstore.ErrNoServer) {
				return cmp.Or(ctx.Err(), result.Err)
			}
			historyReport(a, result)
			if files++; result.Err != nil {
				failed++
			}
		}
	}
	switch {
	case files == 0:
		return fmt.Errorf("no files in %s: to wait for some, add --watch", strings.Join(paths, ", "))
	case failed > 0:
		return fmt.Errorf("%d of %d files could not be imported", failed, files)
	}
	return nil
}

func historyImportStdin(ctx context.Context, a *app, blobs *objectstore.Client) (result history.Imported) {
	in, err := a.openInput(ctx, "-")
	if err == nil {
		defer in.Close()
		result.Archive, err = history.Import(ctx, blobs, in)
	}
	if err != nil {
		result.Err = fmt.Errorf("stdin: %w", err)
	}
	return result
}

func historyReport(a *app, result history.Imported) {
	if result.Err != nil {
		fmt.Fprintln(a.stderr, "blobbus:", printable(result.Err.Error()))
		return
	}
	fmt.Fprintln(a.stdout, result.Archive.Type, result.Archive.ID, result.Archive.Key)
}

func historyListCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{Use: "ls", Args: positional, Short: "List the stored archives", Example: "  blobbus history ls"}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		blobs, err := a.blobs()
		if err != nil {
			return err
		}
		archives, err := history.List(cmd.Context(), blobs)
		if err != nil {
			return err
		}
		if *asJSON {
			return a.printJSON(append([]history.Archive{}, archives...))
		}
		t := a.table("TYPE", "ID", "ENDED", "SIZE", "APPLICATION")
		for _, archive := range archives {
			t.row(archive.Type, archive.ID, formatTime(archive.End), formatSize(archive.Size), archive.Application)
		}
		return t.flush()
	}
	return cmd
}

func historyRemoveCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "rm ID", Args: positional,
		Short:   "Delete the archive of a job, or of an application and its jobs",
		Example: "  blobbus history rm 0c1d5e7a9b3f42688a6c2e4f1b7d9053",
		RunE: func(cmd *cobra.Command, args []string) error {
			blobs, err := a.blobs()
			if err != nil {
				return err
			}
			return history.Delete(cmd.Context(), blobs, strings.TrimSpace(args[0]))
		},
	}
}
