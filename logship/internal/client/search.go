package client

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/blobbus/blobbus/logship/internal/wire"
)

// maxSearches bounds the workers that one search runs on at a time.
const maxSearches = 32

// Search yields the lines that match the request's pattern.
func (c *Client) Search(ctx context.Context, worker string, req Request, yield Yield) error {
	req.Op = wire.OpScan
	if err := req.Check(); err != nil {
		return err
	}
	left := req.Limit
	each := func(it item) bool {
		if req.Limit > 0 {
			left -= keepMatches(&it.batch, left, req.Below)
		}
		return yield(it.batch, it.err) && (req.Limit == 0 || left > 0)
	}
	if worker == wire.AllWorkers {
		return c.searchAll(ctx, &req.Query, each)
	}
	return c.searchWorker(ctx, worker, &req.Query, each)
}

// keepMatches cuts the batch after its nth match and that one's context, and
// returns how many matches it still has.
func keepMatches(b *wire.Batch, n, context int) (kept int) {
	for i, line := range b.Lines {
		if kept == n {
			if context--; line.Match || context < 0 || i > 0 && line.Offset != b.Lines[i-1].End {
				b.Lines, b.End, b.AtEnd = b.Lines[:i], b.Start, false
				if i > 0 {
					b.End = b.Lines[i-1].End
				}
				break
			}
		} else if line.Match {
			kept++
		}
	}
	return kept
}

func (c *Client) searchAll(ctx context.Context, q *wire.Query, each func(item) bool) error {
	workers, err := c.Workers(ctx, nil)
	if err != nil {
		return err
	}
	return merge(ctx, func(ctx context.Context, group *sync.WaitGroup, send func(item) bool) {
		slots := make(chan struct{}, maxSearches)
		for _, w := range workers {
			if w.State == Gone && !w.LastWords {
				continue
			}
			slots <- struct{}{}
			group.Go(func() {
				defer func() { <-slots }()
				if err := c.searchWorker(ctx, w.ID, q, send); err != nil {
					send(item{batch: wire.Batch{Worker: w.ID}, err: err})
				}
			})
		}
	}, each)
}

func (c *Client) searchWorker(ctx context.Context, worker string, q *wire.Query, each func(item) bool) error {
	more := true
	searchFile := func(name string) error {
		one := *q
		one.File = name
		return c.query(ctx, worker, &one, func(r wire.Result) bool {
			more = each(item{batch: batchOf(r, worker)})
			return more
		})
	}
	if q.File != "" && !strings.ContainsAny(q.File, "*?[") {
		return searchFile(q.File)
	}

	files, err := c.Files(ctx, worker)
	if err != nil {
		return err
	}
	if q.File != "" {
		isName := slices.ContainsFunc(files, func(f wire.File) bool { return f.Name == q.File })
		files = slices.DeleteFunc(files, func(f wire.File) bool {
			matches, _ := path.Match(q.File, f.Name) // A bad pattern matches nothing.
			return !matches
		})
		if isName || len(files) == 0 {
			return searchFile(q.File)
		}
	}
	slices.SortStableFunc(files, func(a, b wire.File) int { return a.ModTime.Compare(b.ModTime) })
	for _, file := range files {
		err := searchFile(file.Name)
		if errors.Is(err, wire.ErrUnknownFile) || errors.Is(err, wire.ErrUnreadable) {
			more, err = each(item{batch: wire.Batch{Worker: worker, File: file}, err: err}), nil
		}
		if err != nil || !more {
			return err
		}
	}
	return nil
}
