package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/blobbus/blobbus/cmd/blobbus/internal/bench"
)

func benchCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure this installation beside the stock object store",
		Long: `Measure puts, gets and oversized requests on this installation, in turns with
the stock object store on a temporary bucket of the same NATS. Every result is
checked, and everything stored is removed. It puts load on the installation.`,
		Example:           `  blobbus bench --size 64MiB --rounds 5`,
		Args:              positional,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	var size int64
	sizeVar(cmd.Flags(), &size, "size", 16<<20, "the `size` of each blob")
	rounds := cmd.Flags().Int("rounds", 9, "how often to do each piece of work")
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if size < 1 || size > 1<<30 || *rounds < 1 || *rounds > 10000 {
			return usagef("use a --size from 1 byte to 1 GiB, since it is held in memory, and 1 to 10000 --rounds")
		}
		blobs, err := a.blobs()
		if err != nil {
			return err
		}
		update, finish := a.progress("bench")
		results, err := bench.Run(cmd.Context(), blobs, bench.Config{Domain: a.domain, Size: int(size), Rounds: *rounds, Progress: update})
		finish()
		if err != nil {
			return err
		}
		if *asJSON {
			return a.printJSON(results)
		}
		t := a.table("WORK", "BLOBBUS", "RATE", "STOCK", "RATIO")
		for _, r := range results {
			t.row(r.Work, r.Blobbus.Round(10*time.Microsecond), formatSize(int64(float64(size)/r.Blobbus.Seconds()))+"/s",
				r.Stock.Round(10*time.Microsecond), fmt.Sprintf("%.2f", r.Stock.Seconds()/r.Blobbus.Seconds()))
		}
		return t.flush()
	}
	return cmd
}
