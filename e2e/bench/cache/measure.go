package main

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/blobbus/blobbus/cachenode"
	"github.com/blobbus/blobbus/objectstore"
)

const tasks = 16

type bench struct {
	large, shared int // bytes
	rounds, hits  int

	dir   string
	blobs *objectstore.Client
	stock []jetstream.ObjectStore
}

// artifact is stored on both sides, once each, under the same name.
type artifact struct {
	key    objectstore.Key
	size   int
	digest [sha256.Size]byte
}

func (a artifact) String() string { return humanize.IBytes(uint64(a.size)) }

// check streams the file: a copy in memory would be garbage for the next timing
// to collect.
func (a artifact) check(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	hash := sha256.New()
	if _, err = io.Copy(hash, f); err == nil && [sha256.Size]byte(hash.Sum(nil)) != a.digest {
		err = fmt.Errorf("%s has the wrong bytes", path)
	}
	return err
}

func (b *bench) table(ctx context.Context) error {
	var all []artifact
	for _, size := range []int{4 << 10, b.shared, b.large} {
		data := make([]byte, size)
		_, _ = rand.Read(data)
		info, err := b.blobs.PutBytes(ctx, "bench", data)
		if err != nil {
			return err
		}
		if _, err := b.stock[0].PutBytes(ctx, info.Key.Name(), data); err != nil {
			return err
		}
		all = append(all, artifact{info.Key, size, sha256.Sum256(data)})
	}
	small, shared, large := all[0], all[1], all[2]
	fmt.Println("| Work | Ours | Peer | Ratio |\n|---|--:|--:|--:|")
	for _, a := range []artifact{small, large} {
		if err := b.warmHit(ctx, a); err != nil {
			return err
		}
	}
	if err := b.cold(ctx, small, 1); err != nil {
		return err
	}
	if err := b.cold(ctx, large, 1); err != nil {
		return err
	}
	return b.cold(ctx, shared, tasks)
}

func (b *bench) warmHit(ctx context.Context, a artifact) error {
	dir := filepath.Join(b.dir, "warm")
	defer os.RemoveAll(dir)
	cache, err := cachenode.Open(b.blobs, cachenode.Config{Dir: dir})
	if err != nil {
		return err
	}
	defer cache.Close()
	var path string
	var ours, stat []time.Duration
	for range b.hits + 1 {
		start := time.Now()
		f, err := cache.Get(ctx, a.key)
		if err != nil {
			return err
		}
		path = f.Path()
		f.Close()
		middle := time.Now()
		if _, err := os.Stat(path); err != nil {
			return err
		}
		ours, stat = append(ours, middle.Sub(start)), append(stat, time.Since(middle))
	}
	if got := cache.Stats().Hits; got != int64(b.hits) {
		return fmt.Errorf("%d of %d Gets were hits", got, b.hits)
	}
	row(fmt.Sprintf("warm hit, %v (peer: a bare `stat`)", a), ours, stat)
	return a.check(path)
}

// cold has so many tasks want one artifact that is not on disk, on each side in turn.
func (b *bench) cold(ctx context.Context, a artifact, tasks int) error {
	var ours, peer []time.Duration
	for range b.rounds {
		dir := filepath.Join(b.dir, "cold")
		cache, err := cachenode.Open(b.blobs, cachenode.Config{Dir: dir})
		if err != nil {
			return err
		}
		took, err := together(a, tasks, func(int) (string, error) {
			f, err := cache.Get(ctx, a.key)
			if err != nil {
				return "", err
			}
			return f.Path(), f.Close()
		})
		if err = errors.Join(err, cache.Close(), os.RemoveAll(dir), os.Mkdir(dir, 0o755)); err != nil {
			return err
		}
		ours = append(ours, took)

		took, err = together(a, tasks, func(task int) (string, error) {
			path := filepath.Join(dir, fmt.Sprint(task))
			return path, b.stock[task].GetFile(ctx, a.key.Name(), path)
		})
		if err = errors.Join(err, os.RemoveAll(dir)); err != nil {
			return err
		}
		peer = append(peer, took)
	}
	work := fmt.Sprintf("cold fetch, %v (peer: stock `GetFile`)", a)
	if tasks > 1 {
		work = fmt.Sprintf("%d tasks, one cold %v artifact (peer: %d stock `GetFile`s)", tasks, a, tasks)
	}
	row(work, ours, peer)
	return nil
}

// together times the tasks until the last has its file, and then checks the files.
func together(a artifact, tasks int, get func(task int) (path string, err error)) (time.Duration, error) {
	paths := make([]string, tasks)
	var group errgroup.Group
	start := time.Now()
	for task := range tasks {
		group.Go(func() (err error) {
			paths[task], err = get(task)
			return err
		})
	}
	err := group.Wait()
	took := time.Since(start)
	for _, path := range slices.Compact(paths) {
		if err == nil {
			err = a.check(path)
		}
	}
	return took, err
}

func median(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)/2]
}

func row(work string, ours, peer []time.Duration) {
	show := func(times []time.Duration) string { return humanize.SIWithDigits(median(times).Seconds(), 1, "s") }
	fmt.Printf("| %s | %s | %s | %.2f× |\n", work, show(ours), show(peer), median(peer).Seconds()/median(ours).Seconds())
}
