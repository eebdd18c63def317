package blobcmd

import (
	"iter"
	"slices"

	"github.com/spf13/cobra"

	"github.com/blobbus/blobbus/cmd/blobbus/internal/cli"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/terminal"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/usage"
	"github.com/blobbus/blobbus/objectstore"
)

func recoveredCommand(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "recovered [KEY...]",
		Short: "List or release the blobs that were kept after damage to the ledger",
		Long: `List the blobs that were kept after damage to the ledger. Their holders are
unknown, so they stay until you release them. First hold those that are still
wanted, with "blobbus hold" or by putting them again.

--release with keys releases those blobs. With no keys it releases them all, and
declares the ledger sound again.`,
		Example: `  blobbus recovered
  blobbus recovered --release`,
		Args: cobra.ArbitraryArgs,
		ValidArgsFunction: func(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
			return a.CompleteKey(cmd, nil, typed)
		},
	}
	release := cmd.Flags().Bool("release", false, "release them, so that those which nobody else holds are deleted")
	asJSON := terminal.JSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		keys := make([]objectstore.Key, len(args))
		for i, arg := range args {
			if keys[i], err = objectstore.ParseKey(arg); err != nil {
				return usage.BlameArguments(err)
			}
		}
		blobs, err := a.Blobs()
		if err != nil {
			return err
		}
		if *release {
			return blobs.ReleaseRecovered(cmd.Context(), keys...)
		}
		return printBlobs(a, onlyRecovered(blobs.List(cmd.Context()), keys), *asJSON)
	}
	return cmd
}

// onlyRecovered keeps the recovered blobs of a list, and of those only the given
// keys, if there are any.
func onlyRecovered(list iter.Seq2[objectstore.Info, error], keys []objectstore.Key) iter.Seq2[objectstore.Info, error] {
	return func(yield func(objectstore.Info, error) bool) {
		for info, err := range list {
			wanted := isRecovered(info) && (len(keys) == 0 || slices.Contains(keys, info.Key))
			if (wanted || err != nil) && !yield(info, err) {
				return
			}
		}
	}
}

func isRecovered(info objectstore.Info) bool {
	return slices.ContainsFunc(info.Holds, func(h objectstore.Hold) bool { return h.Name == objectstore.RecoveredHold })
}
