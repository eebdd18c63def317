package blobcmd

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/blobbus/blobbus/cmd/blobbus/internal/cli"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/historycmd"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/usage"
)

func jobCommand(a *cli.App) *cobra.Command {
	finish := &cobra.Command{
		Use:   "finish JOB",
		Short: "Drop a job's holds on its artifacts",
		Long: `Drop a job's holds on its artifacts. Those that nobody else holds stay for the
retention and are then deleted. A later put reopens the job.`,
		Example: `  blobbus job finish build-7
  blobbus job finish --archive build-7`,
		Args:              usage.Positional,
		ValidArgsFunction: a.CompleteJob,
	}
	archive := finish.Flags().Bool("archive", false, "first record its artifacts and the workers' log tails in the history")
	finish.RunE = func(cmd *cobra.Command, args []string) error {
		job := args[0]
		if job == "" { // An unset shell variable must not finish the default job.
			return usage.Errorf("JOB is empty")
		}
		blobs, err := a.Blobs()
		if err != nil {
			return err
		}
		if *archive {
			if err := historycmd.ArchiveJob(cmd.Context(), a, blobs, job); err != nil {
				return fmt.Errorf("job %q is still open, since it could not be archived: %w", job, err)
			}
		}
		return usage.BlameArguments(blobs.FinishJob(cmd.Context(), job))
	}
	cmd := &cobra.Command{Use: "job", Short: "Finish jobs"}
	cmd.AddCommand(finish)
	return cmd
}
