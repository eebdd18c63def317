// Package bench measures a running installation beside the stock object store.
package bench

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/nats-io/nuid"

	"github.com/blobbus/blobbus/objectstore"
)

// Config says what to measure.
type Config struct {
	Domain       string
	Size, Rounds int
	Progress     func(done, total int64)
}

// A Result is the median time of one piece of work.
type Result struct {
	Work    string        `json:"work"`
	Blobbus time.Duration `json:"blobbus_ns"`
	Stock   time.Duration `json:"stock_ns"`
}

// A step is timed. What it returns checks the result and tidies up.
type step func(ctx context.Context) (after func() error, err error)

type work struct {
	name        string
	ours, stock step
}

const stepLimit = 5 * time.Minute

var errWrong = errors.New("the bytes that came back are not those that were sent")

// Run does each piece of work in turns with the stock client.
func Run(ctx context.Context, blobs *objectstore.Client, cfg Config) (results []Result, err error) {
	r := &rig{blobs: blobs, name: "bench-" + nuid.Next(), data: make([]byte, cfg.Size)}
	defer func() { err = errors.Join(err, r.close()) }()
	if err := r.open(ctx, cfg.Domain); err != nil {
		return nil, err
	}
	dice := rand.NewChaCha8([32]byte{})
	works := r.works()
	times := make([][2][]time.Duration, len(works))
	for round := range cfg.Rounds + 1 { // The first only warms up.
		_, _ = dice.Read(r.data)
		for i, w := range works {
			for side, do := range []step{w.ours, w.stock} {
				took, err := measure(ctx, do)
				if err != nil {
					return nil, fmt.Errorf("%s, %s: %w", w.name, []string{"Blobbus", "stock"}[side], err)
				}
				if round > 0 {
					times[i][side] = append(times[i][side], took)
				}
			}
		}
		cfg.Progress(int64(round+1)*int64(cfg.Size), int64(cfg.Rounds+1)*int64(cfg.Size))
	}
	for i, w := range works {
		results = append(results, Result{w.name, median(times[i][0]), median(times[i][1])})
	}
	return results, nil
}

func measure(ctx context.Context, do step) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, stepLimit)
	defer cancel()
	start := time.Now()
	after, err := do(ctx)
	took := time.Since(start)
	if err == nil && after != nil {
		err = after()
	}
	return took, err
}

func median(times []time.Duration) time.Duration {
	slices.Sort(times)
	return times[len(times)/2]
}
