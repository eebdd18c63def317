package logship

import (
	"context"
	"iter"
	"time"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore"
)

// AllWorkers stands for every worker in [Client.Search] and [Client.Follow].
const AllWorkers = "*"

// A Client reads workers' logs. It is safe to share and has nothing to close.
//
// A worker is named by its [Worker.ID], which is normally its name. An empty
// file name means its main log. If it has gone, calls read its last words.
type Client struct {
	blobs   *objectstore.Client
	bus     *bus.Bus
	timeout time.Duration
}

// NewClient returns a client in the namespace of blobs. It does not use the
// network.
func NewClient(blobs *objectstore.Client, opts ...Option) *Client {
	c := &Client{blobs: blobs, bus: blobs.Bus(), timeout: 5 * time.Second}
	for _, opt := range opts {
		opt(c)
	}
	return c
}

// Files lists up to 10,000 of a worker's files, in the order of their names.
func (c *Client) Files(ctx context.Context, worker string) (files []File, err error) {
	err = c.query(ctx, worker, &query{Op: opList}, func(r result) bool {
		files = r.Files
		return false
	})
	return files, err
}

// Page returns the last lines of a file, or those [Before] or [From] an offset.
// A page of very long lines has fewer than were asked for. Its Cursor lies
// after its last whole line.
func (c *Client) Page(ctx context.Context, worker, file string, opts ...ReadOption) (page Batch, err error) {
	req, err := newRequest(opPage, file, opts)
	if err != nil {
		return page, err
	}
	err = c.query(ctx, worker, &req.query, func(r result) bool {
		if page = r.batch(worker); r.Position != nil {
			page.Cursor = cursor{cursorKey(worker): *r.Position}.String()
		}
		return false
	})
	return page, err
}

// Lines yields the lines that a file has now: all of them, or those from
// [WithTail] or [From] on. An error ends it.
func (c *Client) Lines(ctx context.Context, worker, file string, opts ...ReadOption) iter.Seq2[Batch, error] {
	return func(yield func(Batch, error) bool) {
		req, err := newRequest(opScan, file, opts)
		if err == nil {
			err = c.query(ctx, worker, &req.query, func(r result) bool { return yield(r.batch(worker), nil) })
		}
		if err != nil {
			yield(Batch{}, err)
		}
	}
}

func (r result) batch(worker string) (b Batch) {
	if r.Batch != nil {
		b = *r.Batch
	}
	b.Worker = worker
	return b
}

// query passes each result on until each returns false, which is no error. The
// results come from the worker or, if it has gone, from its last words.
func (c *Client) query(ctx context.Context, worker string, q *query, each func(result) (more bool)) error {
	talk, words, err := c.reach(ctx, worker, q)
	if err != nil {
		return err
	}
	if words != nil {
		return words.query(ctx, q, each)
	}
	defer talk.close()
	return talk.each(each)
}

// reach starts a conversation with a worker, or else fetches its last words.
func (c *Client) reach(ctx context.Context, worker string, q *query) (*conversation, *lastWords, error) {
	if err := checkAddress(worker); err != nil {
		return nil, nil, err
	}
	talk, err := c.converse(ctx, worker, q)
	if !unanswered(err) {
		return talk, nil, err
	}
	words, err := c.standIn(ctx, worker, err)
	return nil, words, err
}

func (w *lastWords) query(ctx context.Context, q *query, each func(result) bool) error {
	out := &directSink{ctx: ctx, each: each}
	if err := read(ctx, w, q, out); !out.stopped {
		return err
	}
	return nil
}

// directSink hands results straight to a viewer in this process.
type directSink struct {
	ctx     context.Context
	each    func(result) bool
	stopped bool
}

func (d *directSink) emit(r result) error {
	if d.stopped = !d.each(r); d.stopped {
		return context.Canceled
	}
	return d.ctx.Err()
}

func (d *directSink) pause(wait time.Duration) error { return sleep(d.ctx, wait) }
