package admincmd

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/blobbus/blobbus/cmd/blobbus/internal/bench"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/cli"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/settings"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/terminal"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/usage"
)

func benchCommand(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure this installation beside the stock object store",
		Long: `Measure puts, gets and oversized requests on this installation, in turns with
the stock object store on a temporary bucket of the same NATS. Every result is
checked, and everything stored is removed. It puts load on the installation.

Requests are sent through the store, also pipelined, and directly. Their peer
is a claim check on the stock bucket.`,
		Example:           `  blobbus bench --size 64MiB --rounds 5`,
		Args:              usage.Positional,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	var size int64
	settings.SizeVar(cmd.Flags(), &size, "size", 16<<20, "the `size` of each blob")
	rounds := cmd.Flags().Int("rounds", 9, "how often to do each piece of work")
	asJSON := terminal.JSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if size < 1 || size > 1<<30 || *rounds < 1 || *rounds > 10000 {
			return usage.Errorf("use a --size from 1 byte to 1 GiB, since it is held in memory, and 1 to 10000 --rounds")
		}
		blobs, err := a.Blobs()
		if err != nil {
			return err
		}
		update, finish := a.Progress("bench")
		results, err := bench.Run(cmd.Context(), blobs, bench.Config{Domain: a.Domain, Size: int(size), Rounds: *rounds, Progress: update})
		finish()
		if err != nil {
			return err
		}
		if *asJSON {
			return a.PrintJSON(results)
		}
		t := a.Table("WORK", "BLOBBUS", "RATE", "STOCK", "RATIO")
		for _, r := range results {
			t.Row(r.Work, r.Blobbus.Round(10*time.Microsecond), terminal.FormatSize(int64(float64(size)/r.Blobbus.Seconds()))+"/s",
				r.Stock.Round(10*time.Microsecond), fmt.Sprintf("%.2f", r.Stock.Seconds()/r.Blobbus.Seconds()))
		}
		return t.Flush()
	}
	return cmd
}
