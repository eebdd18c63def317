package main

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"path/filepath"
	"runtime"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/blobbus/blobbus/bus/embedded"
	"github.com/blobbus/blobbus/objectstore/server"
	"github.com/blobbus/blobbus/rpcoffload"
)

const (
	bodySize      = 128 << 10
	artifactSize  = 256 << 10
	artifactEvery = 50 // cycles
	warmUp        = 20 // cycles
)

// measureCycles has both ends and the BlobServer in this process, whose memory
// and goroutines can be counted exactly.
func measureCycles(ctx context.Context, size sizes) error {
	s := &site{}
	defer s.Close()
	if err := s.StartNATS(1, embedded.Config{MaxPayload: bodySize / 2}); err != nil {
		return err
	}
	nc, err := nats.Connect(s.URL)
	if err != nil {
		return err
	}
	defer nc.Close()
	blobServer, err := server.Start(ctx, nc, server.Config{Grace: time.Millisecond})
	if err != nil {
		return err
	}
	defer blobServer.Close()
	cycle, err := s.echo(ctx)
	if err != nil {
		return err
	}

	var heap, goroutines [2]float64
	for phase, cycles := range []int{warmUp, size.cycles} {
		for i := range cycles {
			if err := cycle(i); err != nil {
				return err
			}
			if i%artifactEvery == 0 {
				if _, _, err := s.putNext(ctx, artifactSize); err != nil {
					return err
				}
			}
		}
		if err := s.settle(ctx); err != nil {
			return err
		}
		heap[phase], goroutines[phase] = liveHeap(), fewestGoroutines()
	}
	disk, err := diskUsage(s.Dir)
	if err != nil {
		return err
	}
	after := fmt.Sprintf("After %d RPCs: ", size.cycles)
	printRow(after+"on disk, against two copies of the artifacts", " MiB", float64(disk)/(1<<20), float64(2*s.stored*artifactSize)/(1<<20))
	printRow(after+"heap, against before", " MiB", heap[1], heap[0])
	printRow(after+"goroutines, against before", "", goroutines[1], goroutines[0])
	return nil
}

// echo returns a function that makes one RPC. Every other one is durable, or
// none would touch the disk.
func (s *site) echo(ctx context.Context) (cycle func(n int) error, err error) {
	rpc, err := rpcoffload.New(s.Conn)
	if err != nil {
		return nil, err
	}
	options := [][]rpcoffload.CallOption{nil, {rpcoffload.Durable()}}
	for i, opts := range options {
		answer := func(m *rpcoffload.Msg) { _ = m.Respond(m.Data) } // The requester sees a failure.
		if _, err := rpc.Subscribe(fmt.Sprint("echo.", i), answer, opts...); err != nil {
			return nil, err
		}
	}
	return func(n int) error {
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		body := payload(-n, bodySize)
		reply, err := rpc.RequestWithContext(ctx, fmt.Sprint("echo.", n%2), body, options[n%2]...)
		if err == nil && (!reply.Offloaded() || !bytes.Equal(reply.Data, body)) {
			err = fmt.Errorf("reply %d is changed, or was not offloaded", n)
		}
		return err
	}, nil
}

// settle waits until only the artifacts are left, and the purges are done.
func (s *site) settle(ctx context.Context) error {
	for deadline := time.Now().Add(time.Minute); ; {
		status, err := s.Blobs.Status(ctx)
		if time.Sleep(time.Second); err != nil || status.Blobs == s.stored {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("%d blobs are stored, and only %d are artifacts", status.Blobs, s.stored)
		}
	}
}

// fewestGoroutines looks past those of a sweep that happens to be under way.
func fewestGoroutines() float64 {
	n := runtime.NumGoroutine()
	for range 10 {
		time.Sleep(10 * time.Millisecond)
		n = min(n, runtime.NumGoroutine())
	}
	return float64(n)
}

func diskUsage(dir string) (total int64, err error) {
	err = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			if info, err := entry.Info(); err == nil { // NATS may have just removed it.
				total += info.Size()
			}
		}
		return err
	})
	return total, err
}
