package work

import (
	"context"
	"errors"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

const parallelism = 16

// InParallel does every item, a few at a time, and returns the first error.
// After one that says JetStream is away it starts no more.
func InParallel[T any](ctx context.Context, items []T, do func(T) error) error {
	var group errgroup.Group
	var away atomic.Bool
	group.SetLimit(parallelism)
	for _, item := range items {
		if away.Load() || ctx.Err() != nil {
			break
		}
		group.Go(func() error {
			err := do(item)
			if errors.Is(err, wire.ErrUnavailable) {
				away.Store(true)
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}
