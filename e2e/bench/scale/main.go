// Command scale measures what grows with the number of blobs, what many RPCs
// leave behind, and what syncing every write costs. docs/guarantees.md has the
// method.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/blobbus/blobbus/e2e/internal/proc"
)

// sizes are what -quick makes small.
type sizes struct{ blobs, cycles, rounds int }

var parts = map[string]func(context.Context, sizes) error{"count": measureCount, "cycles": measureCycles, "sync": measureSync}

func main() {
	proc.Init()
	quick := flag.Bool("quick", false, "small counts, to see that it runs")
	only := flag.String("only", "", "run one `part`: count, cycles or sync")
	flag.Parse()
	names, s := []string{"count", "cycles", "sync"}, sizes{blobs: 10_000, cycles: 10_000, rounds: 15}
	if *quick {
		s = sizes{blobs: 100, cycles: 200, rounds: 2}
	}
	if *only != "" {
		if !slices.Contains(names, *only) {
			fmt.Fprintf(os.Stderr, "scale: there is no part %q: use count, cycles or sync\n", *only)
			os.Exit(2)
		}
		names = []string{*only}
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	fmt.Println("| Work | Measured | Against | Ratio |\n|---|---|---|---|")
	for _, name := range names {
		if err := parts[name](ctx, s); err != nil {
			fmt.Fprintf(os.Stderr, "scale: %s: %v\n", name, err)
			os.Exit(1)
		}
	}
}

// printRow sets a figure beside its base.
func printRow(work, unit string, measured, base float64) {
	figure := func(x float64) string {
		if x >= 100 {
			return fmt.Sprintf("%.0f%s", x, unit)
		}
		return fmt.Sprintf("%.3g%s", x, unit)
	}
	fmt.Printf("| %s | %s | %s | %.2f× |\n", work, figure(measured), figure(base), measured/base)
}
