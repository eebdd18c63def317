package main

import (
	"context"
	"errors"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/blobbus/blobbus/cmd/blobbus/internal/settings"
	"github.com/blobbus/blobbus/objectstore"
)

const (
	completionTimeout = 2 * time.Second
	maxCompletions    = 1000
)

// blobs returns a BlobClient on the command's connection.
func (a *app) blobs() (*objectstore.Client, error) {
	nc, err := a.connect()
	if err != nil {
		return nil, err
	}
	blobs, err := objectstore.New(nc,
		objectstore.WithNamespace(a.namespace), objectstore.WithDomain(a.domain), objectstore.WithLogger(a.logger))
	if err != nil {
		return nil, usageError{err}
	}
	return blobs, nil
}

// parseKey reads a KEY argument.
func parseKey(arg string) (objectstore.Key, error) {
	key, err := objectstore.ParseKey(arg)
	if err != nil {
		return key, usageError{err}
	}
	return key, nil
}

// blameArguments makes a name or a limit that the store refused a wrong call.
func blameArguments(err error) error {
	if errors.Is(err, objectstore.ErrInvalid) {
		return usageError{err}
	}
	return err
}

// withKey makes the RunE of a command whose first argument is a KEY.
func (a *app) withKey(run func(ctx context.Context, blobs *objectstore.Client, key objectstore.Key, rest []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		key, err := parseKey(args[0])
		if err != nil {
			return err
		}
		blobs, err := a.blobs()
		if err != nil {
			return err
		}
		return blameArguments(run(cmd.Context(), blobs, key, args[1:]))
	}
}

// completeKey offers stored keys for a command's first argument.
func (a *app) completeKey(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return a.complete(cmd, func(ctx context.Context, blobs *objectstore.Client) (keys []string) {
		for info, err := range blobs.List(ctx) {
			if err != nil || len(keys) == maxCompletions {
				break
			}
			if key := info.Key.String(); strings.HasPrefix(key, typed) {
				keys = append(keys, cobra.CompletionWithDesc(key, printable(info.Label)))
			}
		}
		return keys
	})
}

// completeJob offers the names of jobs that have blobs.
func (a *app) completeJob(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	return a.complete(cmd, func(ctx context.Context, blobs *objectstore.Client) (jobs []string) {
		status, _ := blobs.Status(ctx)
		for _, job := range status.Jobs {
			jobs = append(jobs, printable(job.Name))
		}
		return jobs
	})
}

// complete asks the store for completions, briefly and without complaint.
func (a *app) complete(cmd *cobra.Command, find func(context.Context, *objectstore.Client) []string) ([]string, cobra.ShellCompDirective) {
	var found []string
	// The shell's request ran as another command, which saw none of cmd's flags.
	if settings.Apply(cmd, os.LookupEnv) == nil {
		if blobs, err := a.blobs(); err == nil {
			ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
			defer cancel()
			found = find(ctx, blobs)
		}
	}
	return found, cobra.ShellCompDirectiveNoFileComp
}
