package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/blobbus/blobbus/bus/embedded"
	"github.com/blobbus/blobbus/objectstore"
	"github.com/blobbus/blobbus/objectstore/server"
)

const smallSize = 1 << 10

// measureCount sets a store beside one with a tenth as many blobs.
func measureCount(ctx context.Context, size sizes) error {
	sites := [2]*site{{}, {}}
	for i, n := range []int{10 * size.blobs, size.blobs} {
		defer sites[i].Close()
		if err := sites[i].fill(ctx, n); err != nil {
			return err
		}
	}
	for _, work := range []struct {
		title, unit string
		rounds      int
		measure     func(*site, context.Context) (float64, error)
	}{
		{"an idle second, in CPU time of NATS and the BlobServer", " ms", 7, (*site).idle},
		{"get of 1 KiB", " ms", size.blobs / 10, (*site).get},
		{"durable put of 1 KiB", " ms", size.blobs / 50, (*site).put},
		{"listing", " ms", 3, (*site).list},
		{"takeover from a cold start", " ms", 3, (*site).takeOver},
		{"a BlobServer's heap", " MiB", 1, (*site).heap},
	} {
		medians, err := inTurns(min(work.rounds, size.blobs/50), sites, func(s *site) (float64, error) { return work.measure(s, ctx) })
		if err != nil {
			return fmt.Errorf("%s: %w", work.title, err)
		}
		printRow(fmt.Sprintf("%d blobs against %d: %s", 10*size.blobs, size.blobs, work.title), work.unit, medians[0], medians[1])
	}
	return nil
}

func (s *site) fill(ctx context.Context, n int) error {
	if err := s.StartNATS(1, embedded.Config{}); err != nil {
		return err
	}
	if err := s.Serve(server.Config{}); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(32)
	for i := 0; i < n && ctx.Err() == nil; i++ {
		group.Go(func() error {
			_, err := s.Blobs.PutBytes(ctx, job, payload(i, smallSize))
			return err
		})
	}
	s.stored = n
	return group.Wait()
}

// idle spans one sweep, with nothing due.
func (s *site) idle(context.Context) (float64, error) {
	var used time.Duration
	for _, p := range s.Processes {
		used -= p.CPU()
	}
	time.Sleep(time.Second)
	for _, p := range s.Processes {
		used += p.CPU()
	}
	return used.Seconds() * 1000, nil
}

func (s *site) get(ctx context.Context) (float64, error) {
	want := payload(rand.IntN(s.stored), smallSize)
	key, err := objectstore.ParseKey(fmt.Sprintf("%s/artifact-%x", job, sha256.Sum256(want)))
	if err != nil {
		return 0, err
	}
	start := time.Now()
	got, err := s.Blobs.Get(ctx, key)
	took := millisSince(start)
	if err == nil && !bytes.Equal(got, want) {
		err = fmt.Errorf("blob %s came back changed", key)
	}
	return took, err
}

func (s *site) put(ctx context.Context) (float64, error) {
	_, took, err := s.putNext(ctx, smallSize)
	return took, err
}

func (s *site) putNext(ctx context.Context, size int) (key objectstore.Key, took float64, err error) {
	data := payload(s.stored, size)
	s.stored++
	start := time.Now()
	info, err := s.Blobs.PutBytes(ctx, job, data)
	took = millisSince(start)
	if err == nil && (len(info.Copies) != 2 || !info.Verified) {
		err = fmt.Errorf("blob %s has no verified HA copy", info.Key)
	}
	return info.Key, took, err
}

func (s *site) list(ctx context.Context) (float64, error) {
	start, n := time.Now(), 0
	for _, err := range s.Blobs.List(ctx) {
		if n++; err != nil {
			return 0, err
		}
	}
	if n != s.stored {
		return 0, fmt.Errorf("%d of %d blobs are listed", n, s.stored)
	}
	return millisSince(start), nil
}

// takeOver is the part of a takeover that is work and not waiting: a new
// BlobServer loads the ledger and compares every bucket with it.
func (s *site) takeOver(ctx context.Context) (float64, error) {
	start := time.Now()
	successor, err := server.Start(ctx, s.Conn, server.Config{})
	if err != nil {
		return 0, err
	}
	defer successor.Close()
	err = successor.Sweep(ctx)
	return millisSince(start), err
}

func (s *site) heap(ctx context.Context) (float64, error) {
	before := liveHeap()
	another, err := server.Start(ctx, s.Conn, server.Config{})
	if err != nil {
		return 0, err
	}
	defer another.Close()
	return liveHeap() - before, nil
}
