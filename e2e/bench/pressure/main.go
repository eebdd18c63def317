// Command pressure measures "blobbus serve" under more requests than its
// responder can take, and with many blobs. docs/performance.md has the method.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/blobbus/blobbus/e2e/internal/proc"
)

type settings struct {
	binary, only   string
	callers, blobs int
	duration       time.Duration
}

func main() {
	var s settings
	quick := flag.Bool("quick", false, "small counts, to see that it runs")
	flag.StringVar(&s.binary, "blobbus", "", "measure this `binary` instead of building one")
	flag.StringVar(&s.only, "only", "", "run one `part`: overload or blobs")
	flag.IntVar(&s.callers, "callers", 400, "how many callers overload the responder")
	flag.IntVar(&s.blobs, "blobs", 200_000, "how many blobs to store")
	flag.DurationVar(&s.duration, "duration", 15*time.Second, "how long each load lasts")
	flag.Parse()
	if *quick {
		s.callers, s.blobs, s.duration = 8, 200, time.Second
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, s)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "pressure:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, s settings) error {
	if s.only != "" && s.only != "overload" && s.only != "blobs" {
		return fmt.Errorf("there is no part %q: use overload or blobs", s.only)
	}
	if s.binary == "" {
		dir, err := os.MkdirTemp("", "blobbus-bench-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		if s.binary, err = proc.Build(dir); err != nil {
			return err
		}
	}
	if s.only != "blobs" {
		if err := measureOverload(ctx, s); err != nil || s.only != "" {
			return err
		}
	}
	return measureBlobs(ctx, s)
}
