package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"
	"runtime"
	"time"

	"github.com/blobbus/blobbus/cachenode/state"
)

type size struct {
	memory int64
	keys   int // loaded before the clock starts, with about 200 bytes each
	steps  int // timed
}

// A work is written twice, on our store and on the peer, to give one result.
type work struct {
	ours func(*state.Store) (program, error)
	peer func(*plain) program
	want any
}

type program struct {
	load, step func(i int) error
	settle     func() error // hands Pebble whatever still waits in memory; may be nil
	result     func() (any, error)
}

// race runs the peer and each of our configurations, and returns their steps a
// second, the peer's first.
func race(size size, w work, configs ...state.Config) (rates []float64, err error) {
	root, err := os.MkdirTemp("", "blobbus-bench-state-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(root)

	peer, err := openPlain(root+"/peer", size.memory)
	if err != nil {
		return nil, err
	}
	rate, err := w.peer(peer).measure(size, w.want)
	if err := errors.Join(err, peer.db.Close()); err != nil {
		return nil, fmt.Errorf("plain Pebble: %w", err)
	}
	rates = append(rates, rate)

	for i, cfg := range configs {
		cfg.Dir, cfg.Memory = fmt.Sprint(root, "/", i), size.memory
		store, err := state.Open(context.Background(), nil, cfg)
		if err != nil {
			return nil, err
		}
		p, err := w.ours(store)
		if err == nil {
			rate, err = p.measure(size, w.want)
		}
		if err := errors.Join(err, store.Close()); err != nil {
			return nil, err
		}
		rates = append(rates, rate)
	}
	return rates, nil
}

func (p program) measure(size size, want any) (stepsPerSecond float64, err error) {
	if err := p.repeat(p.load, size.keys); err != nil {
		return 0, err
	}
	runtime.GC()
	start := time.Now()
	if err := p.repeat(p.step, size.steps); err != nil {
		return 0, err
	}
	elapsed := time.Since(start)
	got, err := p.result()
	if err == nil && !reflect.DeepEqual(got, want) {
		err = fmt.Errorf("wrong result: got %v, want %v", got, want)
	}
	return float64(size.steps) / elapsed.Seconds(), err
}

func (p program) repeat(fn func(int) error, n int) error {
	for i := range n {
		if err := fn(i); err != nil {
			return err
		}
	}
	if p.settle == nil {
		return nil
	}
	return p.settle()
}
