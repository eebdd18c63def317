package main

import (
	"fmt"

	"github.com/spf13/cobra"
)

func jobCommand(a *app) *cobra.Command {
	finish := &cobra.Command{
		Use:   "finish JOB",
		Short: "Drop a job's holds on its artifacts",
		Long: `Drop a job's holds on its artifacts. Those that nobody else holds stay for the
retention and are then deleted. A later put reopens the job.`,
		Example: `  blobbus job finish build-7
  blobbus job finish --archive build-7`,
		Args:              positional,
		ValidArgsFunction: a.completeJob,
	}
	archive := finish.Flags().Bool("archive", false, "first record its artifacts and the workers' log tails in the history")
	finish.RunE = func(cmd *cobra.Command, args []string) error {
		job := args[0]
		if job == "" { // An unset shell variable must not finish the default job.
			return usagef("JOB is empty")
		}
		blobs, err := a.blobs()
		if err != nil {
			return err
		}
		if *archive {
			if err := archiveJob(cmd.Context(), a, blobs, job); err != nil {
				return fmt.Errorf("job %q is still open, since it could not be archived: %w", job, err)
			}
		}
		return blameArguments(blobs.FinishJob(cmd.Context(), job))
	}
	cmd := &cobra.Command{Use: "job", Short: "Finish jobs"}
	cmd.AddCommand(finish)
	return cmd
}
