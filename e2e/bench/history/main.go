// Command history measures a history node on Pebble beside one on files. It
// prints a Markdown table and checks every answer.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"

	"github.com/dustin/go-humanize"

	"github.com/blobbus/blobbus/cachenode/history"
	"github.com/blobbus/blobbus/e2e/internal/proc"
	"github.com/blobbus/blobbus/objectstore/server"
)

func main() {
	proc.Init()
	quick := flag.Bool("quick", false, "a small run, which shows only that the benchmark works")
	flag.Parse()
	b := bench{archives: 2000, reads: 20_000, additions: 41}
	if *quick {
		b = bench{archives: 20, reads: 200, additions: 3}
	}
	if err := b.run(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, "history benchmark:", err)
		os.Exit(1)
	}
}

func (b *bench) run(ctx context.Context) error {
	var site proc.Site
	defer site.Close()
	if err := site.Start(server.Config{DisableHA: true}); err != nil {
		return err
	}
	b.dir, b.blobs = site.Dir, site.Blobs
	pebble, file := &side{storage: history.Pebble}, &side{storage: history.File}
	if err := b.measure(ctx, pebble, file); err != nil {
		return err
	}
	b.print(pebble, file)
	return nil
}

func (b *bench) print(pebble, file *side) {
	seconds := func(v float64) string { return humanize.SIWithDigits(v, 1, "s") }
	count := func(v float64) string { return humanize.Comma(int64(v)) }
	size := func(v float64) string { return humanize.IBytes(uint64(v)) }
	row := func(work string, show func(float64) string, ours, peer float64) {
		fmt.Printf("| %s | %s | %s | %.2f× |\n", work, show(ours), show(peer), peer/ours)
	}
	fmt.Println("| Work | Ours (pebble) | Peer (file) | Ratio |\n|---|--:|--:|--:|")
	row(fmt.Sprintf("load %d archives of %d documents", b.archives, documentsPerArchive), seconds, pebble.load, file.load)
	row("files on disk, folders aside", count, pebble.files, file.files)
	row("bytes in those files", size, pebble.bytes, file.bytes)
	row("read a random document", seconds, pebble.read, file.read)
	row("overview", seconds, pebble.overview, file.overview)
	row("overview, first after a change", seconds, pebble.freshOverview, file.freshOverview)
	row(fmt.Sprintf("add one archive to %d", b.archives/10), seconds, pebble.addToFew, file.addToFew)
	row(fmt.Sprintf("add one archive to %d", b.archives), seconds, pebble.addToMany, file.addToMany)
	fmt.Printf("| growth of that cost | %.2f× | %.2f× | |\n", pebble.addToMany/pebble.addToFew, file.addToMany/file.addToFew)
	row("restart", seconds, pebble.restart, file.restart)
	row("first read of an archive after a restart", seconds, pebble.firstRead, file.firstRead)
	row(fmt.Sprintf("restart and delete %d archives", b.archives/2), seconds, pebble.deletion, file.deletion)
}
