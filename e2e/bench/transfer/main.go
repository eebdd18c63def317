// Command transfer sets Blobbus beside the stock object store, a hand-written
// claim check and plain nats.go, and prints one table. docs/performance.md has
// the method.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"runtime/pprof"

	"github.com/blobbus/blobbus/e2e/internal/proc"
)

type settings struct {
	quick, growth, tuned bool
	only, chart          string
	json, log            string
}

func main() {
	proc.Init()
	var s settings
	flag.BoolVar(&s.quick, "quick", false, "small sizes and few rounds, to see that it runs")
	flag.BoolVar(&s.growth, "growth", false, "measure how cost grows with size, callers and nodes instead")
	flag.BoolVar(&s.tuned, "tuned", false, "give every nats-server the heap floor of blobbus serve")
	flag.StringVar(&s.only, "only", "", "run the work that matches this `regexp`")
	flag.StringVar(&s.chart, "chart", "bench.svg", "draw the ratios into this `file`; empty for none")
	flag.StringVar(&s.json, "json", "", "send this `file` in place of generated JSON")
	flag.StringVar(&s.log, "log", "", "send this `file` in place of a generated log")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, s)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "transfer:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, s settings) error {
	only, err := regexp.Compile(s.only)
	if err != nil {
		return err
	}
	if dir := os.Getenv(proc.ProfileVariable); dir != "" {
		f, err := os.Create(dir + "/client.prof")
		if err != nil {
			return err
		}
		defer f.Close()
		if err := pprof.StartCPUProfile(f); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	contests := append(directAndSealed(s), headline(s)...)
	if s.growth {
		contests = growth(s)
	}
	printHeader(os.Stdout)
	var rows []row
	for _, c := range contests {
		if !only.MatchString(c.work) {
			continue
		}
		c.site.tuned = c.site.tuned || s.tuned
		if s.quick {
			c.rounds = 2
		}
		more, err := c.run(ctx)
		if err != nil {
			return fmt.Errorf("%s: %w", c.work, err)
		}
		for _, r := range more {
			r.print(os.Stdout)
		}
		rows = append(rows, more...)
	}
	if s.chart == "" || s.growth || s.quick {
		return nil
	}
	fmt.Fprintln(os.Stderr, "the chart is in", s.chart)
	return os.WriteFile(s.chart, chart(rows), 0o644)
}
