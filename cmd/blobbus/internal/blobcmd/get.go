package blobcmd

import (
	"context"
	"io"

	"github.com/spf13/cobra"

	"github.com/blobbus/blobbus/cmd/blobbus/internal/cli"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/settings"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/terminal"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/usage"
	"github.com/blobbus/blobbus/objectstore"
)

func getCommand(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "get KEY",
		Short: "Write a blob to stdout or a file",
		Long: `Write a blob to stdout or a file. Every byte is checked before it is written,
and a file appears only when it is whole.`,
		Example: `  blobbus get "$key" -o app.jar
  blobbus get "$key" | tar x
  blobbus get "$key" --range 0-1023`,
		Args:              usage.Positional,
		ValidArgsFunction: a.CompleteKey,
	}
	var part settings.Range
	output := cmd.Flags().StringP("output", "o", "", "write to this `file`; - is stdout, even if that is a terminal")
	cmd.Flags().Var(&part, "range", "only bytes `A-B`, both included; A- runs to the end and -N is the last N")

	cmd.RunE = a.WithKey(func(ctx context.Context, blobs *objectstore.Client, key objectstore.Key, _ []string) error {
		update, finish := a.Progress(key.Job())
		defer finish()
		var options []objectstore.ReadOption
		if toTerminal := (*output == "" || *output == "-") && terminal.IsTerminal(a.Stdout); !toTerminal {
			options = append(options, objectstore.WithProgress(update))
		}
		if cmd.Flags().Changed("range") {
			info, err := blobs.Stat(ctx, key)
			if err != nil {
				return err
			}
			offset, length, err := part.Within(info.Size)
			if err != nil {
				return err
			}
			options = append(options, objectstore.WithRange(offset, length))
		}
		r, err := blobs.Open(ctx, key, options...)
		if err != nil {
			return err
		}
		defer r.Close()
		return a.WriteOutput(*output, func(w io.Writer) error {
			_, err := r.WriteTo(w)
			return err
		})
	})
	return cmd
}
