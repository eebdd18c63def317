package blobcmd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/blobbus/blobbus/cmd/blobbus/internal/cli"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/settings"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/usage"
	"github.com/blobbus/blobbus/objectstore"
)

func holdCommand(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "hold KEY NAME",
		Short: "Keep a blob until NAME releases it",
		Long: `Keep a blob until NAME releases it, or until --ttl has passed.
Holding again under the same name replaces the hold, which renews it.`,
		Example: `  blobbus hold "$key" audit
  blobbus hold "$key" canary --ttl '12 h'`,
		Args:              usage.Positional,
		ValidArgsFunction: a.CompleteKey,
	}
	var ttl time.Duration
	settings.DurationVar(cmd.Flags(), &ttl, "ttl", 0, "let the hold expire after this long")
	cmd.RunE = a.WithKey(func(ctx context.Context, blobs *objectstore.Client, key objectstore.Key, rest []string) error {
		var options []objectstore.HoldOption
		if ttl > 0 {
			options = append(options, objectstore.WithTTL(ttl))
		}
		_, err := blobs.Hold(ctx, key, rest[0], options...)
		return err
	})
	return cmd
}

func releaseCommand(a *cli.App) *cobra.Command {
	return &cobra.Command{
		Use:   "release KEY NAME",
		Short: "Drop a hold on a blob",
		Long: `Drop a hold on a blob. The job's own hold is named "job". After its last hold,
an artifact stays for the retention and is then deleted.`,
		Example:           `  blobbus release "$key" audit`,
		Args:              usage.Positional,
		ValidArgsFunction: a.CompleteKey,
		RunE: a.WithKey(func(ctx context.Context, blobs *objectstore.Client, key objectstore.Key, rest []string) error {
			name := rest[0]
			info, err := blobs.Stat(ctx, key)
			if err != nil && !errors.Is(err, objectstore.ErrNotFound) {
				return err
			}
			if err := blobs.Release(ctx, key, name); err != nil {
				return err
			}
			// A repeat must succeed, but a misspelt name should not pass unnoticed.
			if !slices.ContainsFunc(info.Holds, func(h objectstore.Hold) bool { return h.Name == name }) {
				fmt.Fprintf(a.Stderr, "blobbus: nothing to release: %s has no hold named %q\n", key, name)
			}
			return nil
		}),
	}
}
