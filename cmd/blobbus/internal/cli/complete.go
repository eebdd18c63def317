package cli

import (
	"context"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/blobbus/blobbus/cmd/blobbus/internal/settings"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/terminal"
	"github.com/blobbus/blobbus/objectstore"
)

const (
	completionTimeout = 2 * time.Second
	maxCompletions    = 1000
)

// CompleteKey offers names and stored keys for a command's first argument.
func (a *App) CompleteKey(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return a.Complete(cmd, func(ctx context.Context, blobs *objectstore.Client) (keys []string) {
		keys = namesFrom(ctx, blobs, typed)
		for info, err := range blobs.List(ctx) {
			if err != nil || len(keys) == maxCompletions {
				break
			}
			if key := info.Key.String(); strings.HasPrefix(key, typed) {
				keys = append(keys, cobra.CompletionWithDesc(key, terminal.Printable(info.Label)))
			}
		}
		return keys
	})
}

// CompleteName offers the names that exist.
func (a *App) CompleteName(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	return a.Complete(cmd, func(ctx context.Context, blobs *objectstore.Client) []string { return namesFrom(ctx, blobs, typed) })
}

func namesFrom(ctx context.Context, blobs *objectstore.Client, typed string) (names []string) {
	for info, err := range blobs.Names().List(ctx, typed+"*") {
		if err != nil || len(names) == maxCompletions {
			break
		}
		names = append(names, info.Name)
	}
	return names
}

// CompleteJob offers the names of jobs that have blobs.
func (a *App) CompleteJob(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	return a.Complete(cmd, func(ctx context.Context, blobs *objectstore.Client) (jobs []string) {
		status, _ := blobs.Status(ctx)
		for _, job := range status.Jobs {
			jobs = append(jobs, terminal.Printable(job.Name))
		}
		return jobs
	})
}

// Complete asks the store for completions, briefly and without complaint.
func (a *App) Complete(cmd *cobra.Command, find func(context.Context, *objectstore.Client) []string) ([]string, cobra.ShellCompDirective) {
	var found []string
	// The shell's request ran as another command, which saw none of cmd's flags.
	if settings.Apply(cmd, os.LookupEnv) == nil {
		if blobs, err := a.Blobs(); err == nil {
			ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
			defer cancel()
			found = find(ctx, blobs)
		}
	}
	return found, cobra.ShellCompDirectiveNoFileComp
}
