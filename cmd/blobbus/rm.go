package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/blobbus/blobbus/objectstore"
)

func rmCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rm KEY...",
		Short: "Delete blobs now",
		Long: `Delete blobs now: drop the job's hold and skip the retention.
A blob that others hold stays, and they are named, unless --force is given.`,
		Example: `  blobbus rm "$key"
  blobbus rm --force "$key"`,
		Args: positional,
		ValidArgsFunction: func(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
			return a.completeKey(cmd, nil, typed)
		},
	}
	force := cmd.Flags().BoolP("force", "f", false, "revoke other holds too")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		keys := make([]objectstore.Key, len(args))
		for i, arg := range args {
			if keys[i], err = parseKey(arg); err != nil {
				return err
			}
		}
		blobs, err := a.blobs()
		if err != nil {
			return err
		}
		var options []objectstore.DeleteOption
		if *force {
			options = append(options, objectstore.Force())
		}
		var failures []error
		for _, key := range keys {
			switch err := blobs.Delete(cmd.Context(), key, options...); {
			case err == nil:
			case errors.Is(err, objectstore.ErrHeld):
				failures = append(failures, fmt.Errorf("%w (--force)", err))
			case errors.Is(err, objectstore.ErrNotFound):
				failures = append(failures, err)
			default: // The other keys would fare no better.
				return errors.Join(append(failures, err)...)
			}
		}
		return errors.Join(failures...)
	}
	return cmd
}
