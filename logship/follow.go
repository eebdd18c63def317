package logship

import (
	"context"
	"errors"
	"iter"
	"maps"
	"sync"
	"time"

	"github.com/blobbus/blobbus/bus"
)

const (
	followRetry = 500 * time.Millisecond

	// latecomerTail is how many lines back a worker or a file that turns up
	// during a follow starts, so that its first words are not missed.
	latecomerTail = 100

	// forgetAfter is how long a cursor keeps the place on a worker that has gone.
	forgetAfter = 10 * time.Minute
)

// Follow yields lines as they are written, from the end of the file, from
// [WithTail] or from [WithCursor], until the loop is left or ctx ends. Lines
// are neither dropped nor repeated when the file is rotated, the worker
// restarts or the connection breaks; if some are lost for good, a batch says
// so. A line comes once it has its ending. The first batch comes at once.
//
// worker may be [AllWorkers], which takes in workers that join later. A follow
// of one that has already gone ends after its last words, unless it has a
// cursor: then it waits for the worker to come back.
//
// An error that comes with Batch.Worker set says that this worker cannot be
// followed for now, and its next batch that it can again. Any other error ends
// the follow.
func (c *Client) Follow(ctx context.Context, worker, file string, opts ...ReadOption) iter.Seq2[Batch, error] {
	return func(yield func(Batch, error) bool) {
		if err := c.follow(ctx, worker, file, opts, yield); err != nil {
			yield(Batch{}, err)
		}
	}
}

func (c *Client) follow(ctx context.Context, worker, file string, opts []ReadOption, yield func(Batch, error) bool) error {
	req, err := newRequest(opFollow, file, opts)
	if err != nil {
		return err
	}
	places, err := parseCursor(req.cursor)
	if err != nil {
		return err
	}
	goneSince := map[uint32]time.Time{}
	each := func(it item) bool {
		key := cursorKey(it.batch.Worker)
		if it.position != nil {
			places[key] = *it.position
			delete(goneSince, key)
			for key, since := range goneSince {
				if time.Since(since) > forgetAfter {
					delete(places, key)
					delete(goneSince, key)
				}
			}
			it.batch.Cursor = places.String()
		} else if errors.Is(it.err, ErrGone) {
			goneSince[key] = time.Now()
		}
		return yield(it.batch, it.err)
	}
	if worker == AllWorkers {
		return c.followAll(ctx, req, maps.Clone(places), each)
	}
	if err := checkAddress(worker); err != nil {
		return err
	}
	f := c.newFollower(worker, req.query, places)
	if len(places) > 0 && f.query.Resume == nil {
		return errBadCursor
	}
	return f.run(ctx, each)
}

// A follower follows one worker through as many sessions as it takes.
type follower struct {
	client  *Client
	worker  string
	query   query
	begun   bool      // a batch has come
	stopped bool      // the viewer wants no more
	problem string    // the code of the error that the viewer was last told
	left    time.Time // when run returned
}

func (c *Client) newFollower(worker string, q query, places cursor) *follower {
	if at, ok := places[cursorKey(worker)]; ok {
		q.Resume = &at
	}
	return &follower{client: c, worker: worker, query: q}
}

// run follows a single worker. A failure before the first batch ends it, unless
// it resumes and the worker is merely away: whatever broke the earlier follow
// may have cut off the worker too.
func (f *follower) run(ctx context.Context, send func(item) bool) (err error) {
	if f.query.Resume == nil {
		err = f.client.query(ctx, f.worker, new(f.query), func(r result) bool { return f.deliver(r, send) })
	} else if err = f.session(ctx, send); unanswered(err) && !f.begun {
		if _, lookup := f.client.standIn(ctx, f.worker, err); errors.Is(lookup, ErrUnknownWorker) {
			return lookup
		}
		f.begun = true
	}
	if !f.begun {
		return err
	}
	for err != nil && f.report(ctx, err, send) && sleep(ctx, followRetry) == nil {
		err = f.session(ctx, send)
	}
	if f.stopped {
		return nil
	}
	return ctx.Err()
}

// stay follows one of all workers, until it goes.
func (f *follower) stay(ctx context.Context, send func(item) bool) {
	for {
		err := f.session(ctx, send)
		if err == nil || !f.report(ctx, err, send) || errors.Is(err, ErrGone) || sleep(ctx, followRetry) != nil {
			return
		}
	}
}

func (f *follower) session(ctx context.Context, send func(item) bool) error {
	talk, err := f.client.converse(ctx, f.worker, new(f.query))
	if err != nil {
		return err
	}
	defer talk.close()
	return talk.each(func(r result) bool {
		f.problem = ""
		return f.deliver(r, send)
	})
}

func (f *follower) deliver(r result, send func(item) bool) bool {
	f.query.Resume, f.begun = r.Position, true
	f.stopped = !send(item{batch: r.batch(f.worker), position: r.Position})
	return !f.stopped
}

// report tells the viewer of a failure, once. If the worker has gone, the lines
// that it wrote last come first, from its last words.
func (f *follower) report(ctx context.Context, err error, send func(item) bool) (more bool) {
	if f.query.Resume == nil {
		f.startEarly()
	}
	code := codeOf(err)
	if ctx.Err() != nil || errors.Is(err, errLapsed) || code == f.problem {
		return ctx.Err() == nil
	}
	f.problem = code
	if errors.Is(err, ErrGone) && f.query.Resume != nil {
		if words, err := f.client.standIn(ctx, f.worker, err); err == nil {
			// Without them the follow goes on all the same.
			_ = words.query(ctx, new(f.query), func(r result) bool { return len(r.batch(f.worker).Lines) == 0 || f.deliver(r, send) })
		}
	}
	f.stopped = f.stopped || !send(item{batch: Batch{Worker: f.worker}, err: err})
	return !f.stopped
}

func (f *follower) startEarly() {
	if f.query.Tail == nil || *f.query.Tail < latecomerTail {
		f.query.Tail = new(latecomerTail)
	}
}

// followAll keeps a follower on each name, and starts one whenever a worker
// that has none announces itself.
func (c *Client) followAll(ctx context.Context, req *request, places cursor, each func(item) bool) error {
	// Subscribe before listing, so that no worker starts in between.
	announced := make(chan string, 1024)
	sub, err := bus.Subscribe(c.bus, everyAnnounceSubject(c.bus), func(id identity) {
		select {
		case announced <- id.Name:
		default: // Its next heartbeat will do.
		}
	}, nil)
	if err != nil {
		return err
	}
	defer sub.Close()
	workers, err := c.Workers(ctx)
	if err != nil {
		return err
	}
	if req.started != nil {
		req.started()
	}
	return merge(ctx, func(ctx context.Context, group *sync.WaitGroup, send func(item) bool) {
		followers := map[string]*follower{}
		finished := make(chan *follower)
		start := func(name string, late bool) {
			f, known := followers[name]
			if known && f.left.IsZero() || checkName(name) != nil {
				return
			}
			if !known {
				if f = c.newFollower(name, req.query, places); late {
					f.startEarly()
				}
				delete(places, cursorKey(name))
				followers[name] = f
			}
			f.left = time.Time{}
			group.Go(func() {
				f.stay(ctx, send)
				select {
				case finished <- f:
				case <-ctx.Done():
				}
			})
		}
		resumed := len(places) > 0
		for _, w := range workers {
			if _, followed := places[cursorKey(w.Name)]; followed || w.State != Gone {
				start(w.Name, resumed)
			}
		}
		for {
			select {
			case name := <-announced:
				start(name, true)
			case f := <-finished:
				f.left = time.Now()
				maps.DeleteFunc(followers, func(_ string, f *follower) bool { return !f.left.IsZero() && time.Since(f.left) > forgetAfter })
			case <-ctx.Done():
				return
			}
		}
	}, each)
}
