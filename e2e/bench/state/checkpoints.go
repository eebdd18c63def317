package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"time"

	"github.com/blobbus/blobbus/cachenode/state"
	"github.com/blobbus/blobbus/e2e/examples/auctions/nexmark"
	"github.com/blobbus/blobbus/e2e/internal/proc"
	"github.com/blobbus/blobbus/objectstore"
	"github.com/blobbus/blobbus/objectstore/server"
)

// rounds of change and checkpoint: enough for compactions, which rewrite
// tables that then have to be sent again, to show in the mean.
const rounds = 40

// checkpoints changes 1% of the keys before each checkpoint, and sets what is
// sent beside the full size, which is what a plain copy would send.
func checkpoints(size size) (err error) {
	var site proc.Site
	defer site.Close()
	if err := site.Start(server.Config{}); err != nil {
		return err
	}

	w := worker{blobs: site.Blobs, memory: size.memory, texts: make([]string, size.keys)}
	if err := w.with(filepath.Join(site.Dir, "first"), w.change); err != nil {
		return err
	}
	start := time.Now()
	var restore time.Duration
	if err := w.with(filepath.Join(site.Dir, "second"), func(_ *state.Store, v *state.Value[int, string]) error {
		restore = time.Since(start)
		return w.verify(v)
	}); err != nil {
		return err
	}
	w.report(restore)
	return nil
}

type worker struct {
	blobs  *objectstore.Client
	memory int64
	texts  []string // what the state should hold

	taken []state.Checkpoint
	times []time.Duration
}

func (w *worker) with(dir string, fn func(*state.Store, *state.Value[int, string]) error) error {
	store, err := state.Open(context.Background(), w.blobs, state.Config{Dir: dir, Memory: w.memory})
	if err != nil {
		return err
	}
	values, err := state.NewValue[int, string](store, "values")
	if err == nil {
		err = fn(store, values)
	}
	return errors.Join(err, store.Close())
}

// change loads every key, and then changes a random 1% of them in each round.
func (w *worker) change(store *state.Store, values *state.Value[int, string]) error {
	random := rand.New(rand.NewPCG(3, 3))
	text := nexmark.Texts(random)
	for round := range 1 + rounds {
		keys := random.Perm(len(w.texts))
		if round > 0 {
			keys = keys[:len(keys)/100]
		}
		for _, key := range keys {
			w.texts[key] = text(200)
			if err := values.Set(key, w.texts[key]); err != nil {
				return err
			}
		}
		start := time.Now()
		c, err := store.Checkpoint(context.Background(), state.Position{"round": uint64(round)})
		if err != nil {
			return err
		}
		w.taken, w.times = append(w.taken, c), append(w.times, time.Since(start))
	}
	return nil
}

func (w *worker) verify(values *state.Value[int, string]) error {
	for key, want := range w.texts {
		got, _, err := values.Get(key)
		if err != nil {
			return err
		}
		if got != want {
			return fmt.Errorf("key %d was restored as %q, want %q", key, got, want)
		}
	}
	return nil
}

func (w *worker) report(restore time.Duration) {
	share := func(c state.Checkpoint) float64 { return float64(c.Sent) / float64(c.Size) }
	var mean, worst state.Checkpoint
	var meanTime time.Duration
	for i, c := range w.taken[1:] {
		mean.Sent, mean.Size = mean.Sent+c.Sent/rounds, mean.Size+c.Size/rounds
		meanTime += w.times[1+i] / rounds
		if i == 0 || share(c) > share(worst) {
			worst = c
		}
	}
	row := func(name string, c state.Checkpoint) {
		fmt.Printf("| checkpoint after 1%% of keys change, sent of full size, %s | %.1f MB | %.1f MB | %.3f× |\n",
			name, float64(c.Sent)/1e6, float64(c.Size)/1e6, share(c))
	}
	row("first", w.taken[1])
	row(fmt.Sprint("mean of ", rounds), mean)
	row(fmt.Sprint("worst of ", rounds), worst)
	fmt.Printf("| checkpoint after 1%% of keys change, mean time beside that of the load's | %d ms | %d ms | %.3f× |\n",
		meanTime.Milliseconds(), w.times[0].Milliseconds(), meanTime.Seconds()/w.times[0].Seconds())
	fmt.Printf("| restore into an empty folder | %d ms | | |\n", restore.Milliseconds())
}
