package logship

import (
	"context"
	"errors"
	"iter"
	"path"
	"slices"
	"strings"
	"sync"
)

// maxSearches bounds the workers that one search runs on at a time.
const maxSearches = 32

// Search yields the lines that match an RE2 pattern, which sees them as
// [Line.Text] has them. The worker does the reading. Batches without lines
// report progress.
//
// worker may be [AllWorkers]. file may be a [path.Match] pattern, or empty for
// every file; a worker's files are searched oldest first.
//
// An error that comes with Batch.Worker set concerns that worker or file alone,
// and the search goes on. Any other error ends it.
func (c *Client) Search(ctx context.Context, worker, file, pattern string, opts ...ReadOption) iter.Seq2[Batch, error] {
	return func(yield func(Batch, error) bool) {
		req, err := newRequest(opScan, file, append(slices.Clip(opts), WithFilter(pattern)))
		if err != nil {
			yield(Batch{}, err)
			return
		}
		left := req.Limit
		each := func(it item) bool {
			if req.Limit > 0 {
				left -= it.batch.keepMatches(left, req.Below)
			}
			return yield(it.batch, it.err) && (req.Limit == 0 || left > 0)
		}
		if worker == AllWorkers {
			err = c.searchAll(ctx, &req.query, each)
		} else {
			err = c.searchWorker(ctx, worker, &req.query, each)
		}
		if err != nil {
			yield(Batch{}, err)
		}
	}
}

// keepMatches cuts the batch after its nth match and that one's context, and
// returns how many matches it still has.
func (b *Batch) keepMatches(n, context int) (kept int) {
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

func (c *Client) searchAll(ctx context.Context, q *query, each func(item) bool) error {
	workers, err := c.Workers(ctx)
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
					send(item{batch: Batch{Worker: w.ID}, err: err})
				}
			})
		}
	}, each)
}

func (c *Client) searchWorker(ctx context.Context, worker string, q *query, each func(item) bool) error {
	more := true
	searchFile := func(name string) error {
		one := *q
		one.File = name
		return c.query(ctx, worker, &one, func(r result) bool {
			more = each(item{batch: r.batch(worker)})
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
		isName := slices.ContainsFunc(files, func(f File) bool { return f.Name == q.File })
		files = slices.DeleteFunc(files, func(f File) bool {
			matches, _ := path.Match(q.File, f.Name) // A bad pattern matches nothing.
			return !matches
		})
		if isName || len(files) == 0 {
			return searchFile(q.File)
		}
	}
	slices.SortStableFunc(files, func(a, b File) int { return a.ModTime.Compare(b.ModTime) })
	for _, file := range files {
		err := searchFile(file.Name)
		if errors.Is(err, ErrUnknownFile) || errors.Is(err, errUnreadable) {
			more, err = each(item{batch: Batch{Worker: worker, File: file}, err: err}), nil
		}
		if err != nil || !more {
			return err
		}
	}
	return nil
}
