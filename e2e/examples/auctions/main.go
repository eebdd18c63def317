// Command auctions is a stream worker that can be killed and started again
// anywhere. It finds the average winning price in each category of auction.
//
//	auctions feed [-server URL] [-events N]
//	auctions work [-server URL] [-every N] -dir DIR
//
// Both need a running "blobbus serve". The first fills a JetStream stream and
// prints the right answer; the second reads the stream and prints its own.
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/blobbus/blobbus/e2e/examples/auctions/nexmark"
)

const (
	streamName   = "AUCTIONS"
	eventSubject = "auctions.event"
	endSubject   = "auctions.end" // of the stream's last message
)

func main() {
	flags := flag.NewFlagSet("auctions feed|work", flag.ExitOnError)
	server := flags.String("server", cmp.Or(os.Getenv("NATS_URL"), nats.DefaultURL), "the NATS `URL`")
	events := flags.Int("events", 500_000, "feed: how many events to publish, at least 100")
	dir := flags.String("dir", "", "work: the `folder` for the state (required)")
	every := flags.Uint64("every", 50_000, "work: how many events between checkpoints")

	var command string
	if len(os.Args) > 1 {
		command = os.Args[1]
		_ = flags.Parse(os.Args[2:]) // exits on an error
	}
	var run func(context.Context, *nats.Conn) (map[int]nexmark.Total, error)
	switch {
	case command == "feed" && *events >= 100 && flags.NArg() == 0:
		run = func(ctx context.Context, nc *nats.Conn) (map[int]nexmark.Total, error) {
			return feed(ctx, nc, *events)
		}
	case command == "work" && *dir != "" && *every > 0 && flags.NArg() == 0:
		run = func(ctx context.Context, nc *nats.Conn) (map[int]nexmark.Total, error) {
			return work(ctx, nc, *dir, *every)
		}
	default:
		flags.Usage()
		os.Exit(2)
	}
	if err := connectAndRun(*server, run); err != nil {
		fmt.Fprintln(os.Stderr, "auctions:", err)
		os.Exit(1)
	}
}

func connectAndRun(url string, run func(context.Context, *nats.Conn) (map[int]nexmark.Total, error)) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	nc, err := nats.Connect(url)
	if err != nil {
		return fmt.Errorf(`connect to NATS (is "blobbus serve" running?): %w`, err)
	}
	defer nc.Close()
	totals, err := run(ctx, nc)
	fmt.Print(report(totals))
	return err
}

func report(totals map[int]nexmark.Total) string {
	var out strings.Builder
	for _, category := range slices.Sorted(maps.Keys(totals)) {
		t := totals[category]
		fmt.Fprintf(&out, "category %d: %d auctions sold for %d, on average %.2f\n",
			category, t.Auctions, t.Prices, float64(t.Prices)/float64(t.Auctions))
	}
	return out.String()
}
