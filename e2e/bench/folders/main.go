// Command folders ships a folder to several caches over limited links, beside a tar
// archive in the stock object store. It prints a Markdown table, and checks what each
// side delivers. docs/names.md has the method.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/blobbus/blobbus/bus/embedded"
	"github.com/blobbus/blobbus/e2e/internal/proc"
	"github.com/blobbus/blobbus/e2e/internal/slowlink"
	"github.com/blobbus/blobbus/objectstore/server"
)

type bench struct {
	files, mebibytes, nodes, rounds int

	dir    string
	source *source
	conns  []*nats.Conn // the publisher's, and then one for each node
}

func main() {
	proc.Init()
	var b bench
	flag.IntVar(&b.files, "files", 2000, "the number of files")
	flag.IntVar(&b.mebibytes, "mib", 1024, "their size together, in MiB; the run needs about 11 times as much disk")
	flag.IntVar(&b.nodes, "nodes", 8, "the number of caches")
	flag.IntVar(&b.rounds, "rounds", 5, "how often each update is measured")
	quick := flag.Bool("quick", false, "a small run, which shows only that the benchmark works")
	if flag.Parse(); *quick {
		b.files, b.mebibytes, b.nodes, b.rounds = 100, 4, 2, 1
	}
	if min(b.files, b.mebibytes, b.nodes, b.rounds) < 1 {
		fmt.Fprintln(os.Stderr, "folder benchmark: every number must be above 0")
		os.Exit(2)
	}
	if err := b.run(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, "folder benchmark:", err)
		os.Exit(1)
	}
}

func (b *bench) run(ctx context.Context) (err error) {
	var site proc.Site
	defer site.Close()
	if err := site.StartNATS(1, embedded.Config{}); err != nil {
		return err
	}
	if err := site.Serve(server.Config{DisableHA: true}); err != nil {
		return err
	}
	link, err := slowlink.New(site.Conn.ConnectedAddr())
	if err != nil {
		return err
	}
	defer link.Close()
	for range 1 + b.nodes {
		nc, err := nats.Connect(link.Addr().String(), nats.IgnoreDiscoveredServers())
		if err != nil {
			return err
		}
		defer nc.Close()
		b.conns = append(b.conns, nc)
	}
	b.dir = site.Dir
	if b.source, err = newSource(filepath.Join(b.dir, "source"), b.files, b.mebibytes<<20/b.files); err != nil {
		return err
	}

	// An archive is sent and unpacked whole whatever has changed, so one time serves both rows.
	archive, err := b.shipArchive(ctx)
	if err != nil {
		return err
	}
	fmt.Println("| Work | Ours | Stock with tar | Ratio |\n|---|--:|--:|--:|")
	return b.shipFolder(ctx, archive)
}

// row prints the median of some times, and its ratio to the peer's if there is one.
func row(work string, peer time.Duration, times ...time.Duration) {
	slices.Sort(times)
	ours := times[len(times)/2]
	if peer == 0 {
		fmt.Printf("| %s | %d ms | | |\n", work, ours.Milliseconds())
		return
	}
	fmt.Printf("| %s | %d ms | %d ms | %.2f× |\n", work, ours.Milliseconds(), peer.Milliseconds(), float64(peer)/float64(ours))
}
