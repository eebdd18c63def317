package main

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"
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
		return ctx.Err()
	})
}
