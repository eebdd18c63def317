package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/blobbus/blobbus/bus"
)

// measureBlobs fills one store with durable artifacts of 1 KiB, and reports the
// peak memory of the whole process at a tenth of them and at the end.
func measureBlobs(ctx context.Context, s settings) error {
	fmt.Println("| Blobs | Peak MiB of `serve` |\n|---|---|")
	return withNode(ctx, s.binary, func(n *node) error {
		stored := 0
		for _, count := range []int{0, s.blobs / 10, s.blobs} {
			group, ctx := errgroup.WithContext(ctx)
			group.SetLimit(32)
			for ; stored < count && ctx.Err() == nil; stored++ {
				data := fmt.Appendf(nil, "%1024d", stored)
				group.Go(func() error {
					_, err := n.blobs.PutBytes(ctx, "bench", data)
					return err
				})
			}
			if err := group.Wait(); err != nil {
				return err
			}
			fmt.Printf("| %d | %d |\n", stored, n.peakMiB())
		}
		if err := causeWalk(ctx, n); err != nil {
			return err
		}
		fmt.Printf("| %d, after housekeeping has walked a bucket | %d |\n", stored, n.peakMiB())
		return nil
	})
}

// causeWalk deletes one meta message, and returns when housekeeping has found that
// out, by listing the bucket, and has written it again.
func causeWalk(ctx context.Context, n *node) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	js, err := jetstream.New(n.blobs.Bus().Conn())
	if err != nil {
		return err
	}
	bucket, err := js.Stream(ctx, "OBJ_blobbus_artifacts_0")
	if err != nil {
		return err
	}
	meta, err := bucket.GetLastMsgForSubject(ctx, "$O.blobbus_artifacts_0.M.>")
	if err == nil {
		err = bucket.DeleteMsg(ctx, meta.Sequence)
	}
	for ; err == nil; err = bus.Sleep(ctx, 200*time.Millisecond) {
		if _, err := bucket.GetLastMsgForSubject(ctx, meta.Subject); !errors.Is(err, jetstream.ErrMsgNotFound) {
			return err
		}
	}
	return err
}
