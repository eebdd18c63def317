package admincmd

import (
	"fmt"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/spf13/cobra"

	"github.com/blobbus/blobbus/cmd/blobbus/internal/cli"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/migrate"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/terminal"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/usage"
)

func migrateCommand(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "migrate FOLDER",
		Short: "Copy a single server's data folder to a cluster",
		Long: `Copy every stream in the data folder of a stopped "blobbus serve" to a cluster:
the blobs, their holds, and your own streams with their consumers. Nothing is
removed from the folder, and the command may be repeated.

No BlobServer may have run on the cluster yet. Start its nodes with
"blobbus serve --nats-only", migrate, and restart them without that flag.`,
		Example: `  blobbus migrate /var/lib/blobbus-single --server nats://blob-1:4222`,
		Args:    usage.Positional,
	}
	replicas := cmd.Flags().Int("replicas", 3, "replicas of each stream")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *replicas < 1 || *replicas > 5 {
			return usage.Errorf("--replicas is %d: use 1 to 5", *replicas)
		}
		nc, err := a.Connect()
		if err != nil {
			return err
		}
		target, err := jetstream.New(nc)
		if a.Domain != "" {
			target, err = jetstream.NewWithDomain(nc, a.Domain)
		}
		if err != nil {
			return err
		}
		report := func(info *jetstream.StreamInfo) {
			fmt.Fprintf(a.Stdout, "copied %s: %d messages, %s\n", terminal.Printable(info.Config.Name), info.State.Msgs, terminal.FormatSize(int64(info.State.Bytes)))
		}
		return migrate.Migration{Folder: args[0], Target: target, Replicas: *replicas, Done: report}.Run(cmd.Context())
	}
	return cmd
}
