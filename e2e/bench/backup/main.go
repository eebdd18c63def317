// Command backup measures "blobbus backup" and "blobbus restore" against plain
// gets and puts of the same blobs. docs/backup.md has the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/blobbus/blobbus/e2e/internal/proc"
	"github.com/blobbus/blobbus/objectstore"
	"github.com/blobbus/blobbus/objectstore/server"
)

// A load is a number of artifacts of one size.
type load struct {
	blobs int
	size  int64
}

func main() {
	proc.Init()
	quick := flag.Bool("quick", false, "small sizes, to see that it runs")
	blobs := flag.Int("blobs", 0, "measure only this many blobs")
	size := flag.Int64("size", 4<<10, "the size of each of -blobs, in bytes")
	binary := flag.String("binary", "", "the blobbus to run; by default it is built")
	flag.Parse()
	loads := []load{{8, 256 << 20}, {20_000, 4 << 10}}
	switch {
	case *blobs > 0:
		loads = []load{{*blobs, *size}}
	case *quick:
		loads = []load{{2, 8 << 20}, {200, 4 << 10}}
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *binary, loads)
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "backup:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, binary string, loads []load) error {
	dir, err := os.MkdirTemp("", "blobbus-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if binary == "" {
		if binary, err = proc.Build(dir); err != nil {
			return err
		}
	}
	fmt.Println("| Work | Time | Plain gets or puts | Ratio | Peak MiB |\n|---|---|---|---|---|")
	for _, l := range loads {
		if err := l.measure(ctx, binary, dir); err != nil {
			return err
		}
	}
	return nil
}

// measure puts the load into one empty installation and restores it into another.
func (l load) measure(ctx context.Context, binary, dir string) error {
	plain, archive := filepath.Join(dir, "plain"), filepath.Join(dir, "backup.tar")
	var puts time.Duration
	err := withSite(func(site *proc.Site) error {
		keys, took, err := l.put(ctx, site.Blobs, plain)
		if err != nil {
			return err
		}
		puts = took
		gets, err := l.get(ctx, site.Blobs, keys, plain)
		if err = errors.Join(err, os.Remove(plain)); err != nil {
			return err
		}
		return l.compare(exec.CommandContext(ctx, binary, "backup", archive, "--server", site.URL), gets)
	})
	if err != nil {
		return err
	}
	return withSite(func(site *proc.Site) error {
		if err := l.compare(exec.CommandContext(ctx, binary, "restore", archive, "--server", site.URL), puts); err != nil {
			return err
		}
		status, err := site.Blobs.Status(ctx)
		if err == nil && status.Blobs != l.blobs {
			err = fmt.Errorf("%d of %d blobs were restored", status.Blobs, l.blobs)
		}
		return errors.Join(err, os.Remove(archive))
	})
}

func withSite(do func(*proc.Site) error) error {
	var site proc.Site
	defer site.Close()
	if err := site.Start(server.Config{}); err != nil {
		return err
	}
	return do(&site)
}

// each times an operation on every blob, as many at once as a back-up moves.
func (l load) each(do func(i int) error) (time.Duration, error) {
	var group errgroup.Group
	if group.SetLimit(1); l.size <= 4<<20 {
		group.SetLimit(int(min(64, 24<<20/max(l.size, 1))))
	}
	start := time.Now()
	for i := range l.blobs {
		group.Go(func() error { return do(i) })
	}
	err := group.Wait()
	return time.Since(start), err
}

// put writes random bytes to a file, and times the puts of its pieces.
func (l load) put(ctx context.Context, blobs *objectstore.Client, path string) ([]objectstore.Key, time.Duration, error) {
	f, err := os.Create(path)
	if err != nil {
		return nil, 0, err
	}
	defer f.Close()
	if _, err := io.CopyN(f, rand.NewChaCha8([32]byte{}), int64(l.blobs)*l.size); err != nil {
		return nil, 0, err
	}
	if err := f.Sync(); err != nil {
		return nil, 0, err
	}
	keys := make([]objectstore.Key, l.blobs)
	took, err := l.each(func(i int) error {
		info, err := blobs.Put(ctx, "bench", io.NewSectionReader(f, int64(i)*l.size, l.size))
		keys[i] = info.Key
		return err
	})
	return keys, took, err
}

// get times the reading of every blob into one new file, and its sync.
func (l load) get(ctx context.Context, blobs *objectstore.Client, keys []objectstore.Key, path string) (time.Duration, error) {
	f, err := os.Create(path)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	start := time.Now()
	_, err = l.each(func(i int) error {
		r, err := blobs.Open(ctx, keys[i])
		if err != nil {
			return err
		}
		_, err = r.WriteTo(io.NewOffsetWriter(f, int64(i)*l.size))
		return errors.Join(err, r.Close())
	})
	err = errors.Join(err, f.Sync())
	return time.Since(start), err
}

// compare runs a command and prints its row.
func (l load) compare(cmd *exec.Cmd, plain time.Duration) error {
	cmd.Stderr = os.Stderr
	start := time.Now()
	if err := cmd.Start(); err != nil {
		return err
	}
	ended := make(chan error)
	go func() { ended <- cmd.Wait() }()
	for peak := int64(0); ; {
		select {
		case <-time.After(20 * time.Millisecond):
			peak = max(peak, proc.PeakRSS(cmd.Process.Pid))
		case err := <-ended:
			if took := time.Since(start); err == nil {
				fmt.Printf("| %s, %d blobs of %d KiB | %.1f s | %.1f s | %.2f× | %d |\n",
					cmd.Args[1], l.blobs, l.size>>10, took.Seconds(), plain.Seconds(), plain.Seconds()/took.Seconds(), peak>>20)
			}
			return err
		}
	}
}
