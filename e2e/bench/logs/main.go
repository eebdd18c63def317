// Command logs measures reading a large log through the console's HTTP routes,
// with nats-server, the console and the worker each in a process of its own.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/blobbus/blobbus/e2e/internal/proc"
)

func main() {
	proc.Init()
	quick := flag.Bool("quick", false, "a small log and one round")
	byTime := flag.Bool("by-time", false, "measure ranges of time, histograms and merges instead; needs 6 GiB of disk")
	keep := flag.String("keep", "", "with -by-time, a `folder` in which the logs and the binary stay for the next run")
	flag.Parse()
	size, rounds := int64(1<<30), 3
	if *quick {
		size, rounds = 32<<20, 1
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	var err error
	if *byTime {
		err = runByTime(ctx, *keep, size, rounds)
	} else {
		err = run(ctx, size, rounds)
	}
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

// A trial is one kind of work, which checks its own result.
type trial struct {
	work    func(context.Context) error
	repeats int // in each round
	times   []time.Duration
}

func (t *trial) median() time.Duration { return slices.Sorted(slices.Values(t.times))[len(t.times)/2] }

// round does the trial's work on a store that is empty and idle.
func (t *trial) round(ctx context.Context, s *site) error {
	if err := s.settle(ctx); err != nil {
		return err
	}
	for range t.repeats {
		start := time.Now()
		if err := t.work(ctx); err != nil {
			return err
		}
		t.times = append(t.times, time.Since(start))
	}
	return nil
}

// stockTries is how many attempts the peer has in each round.
const stockTries = 10

func run(ctx context.Context, size int64, rounds int) error {
	s, err := startSite(ctx, size)
	defer s.stop()
	if err != nil {
		return err
	}
	search := func(pattern string) *trial {
		return &trial{repeats: 1, work: func(ctx context.Context) error { return s.search(ctx, pattern) }}
	}
	var (
		download  = &trial{repeats: 1, work: s.download}
		stock     = &trial{repeats: 1, work: s.stockTransfer}
		tail      = &trial{repeats: 20, work: s.tail}
		firstByte = &trial{repeats: 1, work: s.firstByte}
		exact     = search(`order \d+ was refused`)
		anyCase   = search(`(?i)WAS REFUSED`)
	)
	for range rounds {
		for _, t := range []*trial{download, stock, tail, exact, anyCase, firstByte} {
			// The stock put has no flow control, so it can overflow the stream's queue
			// or stall. Such an attempt is left out, which favours the peer.
			err := t.round(ctx, s)
			for tries := 1; t == stock && err != nil && tries < stockTries; tries++ {
				log.Printf("the stock put is tried again: %v", err)
				err = t.round(ctx, s)
			}
			if err != nil {
				return err
			}
		}
	}

	show := func(t *trial) string {
		if d := t.median(); d < time.Second {
			return fmt.Sprintf("%.1f ms", d.Seconds()*1000)
		}
		return fmt.Sprintf("%.2f s", t.median().Seconds())
	}
	share := func(t *trial) float64 { return 100 * t.median().Seconds() / download.median().Seconds() }
	fmt.Printf("| work, on a log of %s | ours | peer | ratio |\n|---|---|---|---|\n", humanize.IBytes(uint64(size)))
	fmt.Printf("| last 100 lines | %s | whole download, %s | %.3f%% |\n", show(tail), show(download), share(tail))
	fmt.Printf("| first byte of the download | %s | whole download | %.1f%% |\n", show(firstByte), share(firstByte))
	for _, row := range []struct {
		name string
		*trial
	}{{"whole download", download}, {"search for a regular expression", exact}, {"search that ignores case", anyCase}} {
		fmt.Printf("| %s | %s | stock put and get, %s | %.2f× |\n", row.name, show(row.trial), show(stock), stock.median().Seconds()/row.median().Seconds())
	}
	for _, p := range []*child{s.worker, s.console} {
		if rss := proc.PeakRSS(p.Process.Pid); rss > 0 {
			fmt.Printf("| peak memory of `blobbus %s` | %s | | |\n", p.Args[1], humanize.IBytes(uint64(rss)))
		}
	}
	return nil
}
