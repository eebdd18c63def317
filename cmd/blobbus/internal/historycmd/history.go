// Package historycmd has the commands that store and serve archives of finished
// jobs.
package historycmd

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
	"github.com/blobbus/blobbus/cmd/blobbus/internal/cli"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/settings"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/terminal"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/usage"
	"github.com/blobbus/blobbus/objectstore"
)

// Command returns "blobbus history".
func Command(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{Use: "history", Short: "Store and serve the archives of finished jobs"}
	cmd.AddCommand(importCommand(a), serveCommand(a), listCommand(a), removeCommand(a))
	return cmd
}

func importCommand(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use: "import PATH...", Args: usage.Positional,
		Short: "Store archives in Flink's format",
		Long: `Store archives in Flink's format, from files, folders or "-" for stdin.

Each stored archive prints as its type, id and key. A bad file is reported,
the others are stored, and the exit code is 1.`,
		Example: `  blobbus history import completed-jobs/
  blobbus history import --watch /flink/completed-jobs`,
	}
	watch := cmd.Flags().Bool("watch", false, "keep importing new and changed files")
	var interval time.Duration
	settings.DurationVar(cmd.Flags(), &interval, "watch-interval", time.Second, "how often --watch looks")
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		if *watch && slices.Contains(paths, "-") {
			return usage.Errorf("--watch needs files or folders, not stdin")
		}
		if err := settings.NeedPositive(cmd.Flags(), "watch-interval"); err != nil {
			return err
		}
		blobs, err := a.Blobs()
		if err != nil {
			return err
		}
		if !*watch {
			return importPaths(cmd.Context(), a, blobs, paths)
		}
		a.Logger.Info("ready", "watching", strings.Join(paths, ", "))
		for result := range history.Watch(cmd.Context(), blobs, interval, paths...) {
			printImported(a, result)
		}
		return nil
	}
	return cmd
}

func importPaths(ctx context.Context, a *cli.App, blobs *objectstore.Client, paths []string) error {
	files, failed := 0, 0
	for _, path := range paths {
		results := history.ImportPath(ctx, blobs, path)
		if path == "-" {
			results = slices.Values([]history.Imported{importStdin(ctx, a, blobs)})
		}
		for result := range results {
			// These would fail every file alike.
			if ctx.Err() != nil || errors.Is(result.Err, objectstore.ErrNoServer) {
				return cmp.Or(ctx.Err(), result.Err)
			}
			printImported(a, result)
			files++
			if result.Err != nil {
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

func importStdin(ctx context.Context, a *cli.App, blobs *objectstore.Client) (result history.Imported) {
	in, err := a.OpenInput(ctx, "-")
	if err == nil {
		defer in.Close()
		result.Archive, err = history.Import(ctx, blobs, in)
	}
	if err != nil {
		result.Err = fmt.Errorf("stdin: %w", err)
	}
	return result
}

func printImported(a *cli.App, result history.Imported) {
	if result.Err != nil {
		fmt.Fprintln(a.Stderr, "blobbus:", terminal.Printable(result.Err.Error()))
		return
	}
	fmt.Fprintln(a.Stdout, result.Archive.Type, result.Archive.ID, result.Archive.Key)
}

func listCommand(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{Use: "ls", Args: usage.Positional, Short: "List the stored archives", Example: "  blobbus history ls"}
	asJSON := terminal.JSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		blobs, err := a.Blobs()
		if err != nil {
			return err
		}
		archives, err := history.List(cmd.Context(), blobs)
		if err != nil {
			return err
		}
		if *asJSON {
			return a.PrintJSON(append([]history.Archive{}, archives...))
		}
		t := a.Table("TYPE", "ID", "ENDED", "SIZE", "APPLICATION")
		for _, archive := range archives {
			t.Row(archive.Type, archive.ID, terminal.FormatTime(archive.End), terminal.FormatSize(archive.Size), archive.Application)
		}
		return t.Flush()
	}
	return cmd
}

func removeCommand(a *cli.App) *cobra.Command {
	return &cobra.Command{
		Use: "rm ID", Args: usage.Positional,
		Short:   "Delete the archive of a job, or of an application and its jobs",
		Example: "  blobbus history rm 0c1d5e7a9b3f42688a6c2e4f1b7d9053",
		RunE: func(cmd *cobra.Command, args []string) error {
			blobs, err := a.Blobs()
			if err != nil {
				return err
			}
			return history.Delete(cmd.Context(), blobs, strings.TrimSpace(args[0]))
		},
	}
}
