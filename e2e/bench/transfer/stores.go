package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"
	"golang.org/x/sync/errgroup"

	"github.com/blobbus/blobbus/objectstore"
)

var errWrong = errors.New("the bytes that came back are not those that were sent")

// A store puts bytes somewhere.
type store func(io.Reader) (object, error)

// An object is what a store made of them.
type object struct {
	read   func(w io.Writer, offset, length int64) error
	remove func() error
}

type storeMaker func(context.Context, *installation) (store, error)

// ours reads a message by its reference, as a receiver does, and an artifact by
// its key.
func ours(kind objectstore.Kind) storeMaker {
	return func(ctx context.Context, in *installation) (store, error) {
		if _, err := in.serve(ctx); err != nil {
			return nil, err
		}
		blobs, err := in.blobs()
		return func(r io.Reader) (object, error) {
			info, err := blobs.Put(ctx, "bench", r, objectstore.WithKind(kind))
			var blob objectstore.Locator = info.Key
			if kind == objectstore.Message {
				blob = blobs.Ref(info)
			}
			return object{
				read: func(w io.Writer, offset, length int64) error {
					r, err := blobs.Open(ctx, blob, objectstore.WithRange(offset, length))
					if err != nil {
						return err
					}
					defer r.Close()
					_, err = io.Copy(w, r)
					return err
				},
				remove: func() error { return blobs.Delete(ctx, info.Key, objectstore.Force()) },
			}, err
		}, err
	}
}

func stock(ctx context.Context, in *installation) (store, error) {
	bucket, _, err := in.bucket(ctx, jetstream.FileStorage)
	rooms := sync.Pool{New: func() any { return new([128 * kiB]byte) }} // each for one of its chunks
	return func(r io.Reader) (object, error) {
		name := nuid.Next()
		_, err := bucket.Put(ctx, jetstream.ObjectMeta{Name: name}, r)
		return object{
			read: func(w io.Writer, offset, length int64) error {
				r, err := bucket.Get(ctx, name)
				if err != nil {
					return err
				}
				defer r.Close()
				room := rooms.Get().(*[128 * kiB]byte)
				defer rooms.Put(room)
				if _, err = io.CopyBuffer(struct{ io.Writer }{io.Discard}, io.LimitReader(r, offset), room[:]); err == nil {
					_, err = io.CopyBuffer(w, io.LimitReader(r, length), room[:])
				}
				return err
			},
			remove: func() error { return bucket.Delete(ctx, name) },
		}, err
	}, err
}

// A body is size bytes that repeat a block, so that gigabytes need no memory.
type body struct {
	block []byte
	size  int64
}

func newBody(size int) (body, error) {
	block, err := randomBytes(min(size, 256*miB))()
	return body{block, int64(size)}, err
}

func (b body) ReadAt(p []byte, offset int64) (n int, err error) {
	for n < len(p) {
		n += copy(p[n:], b.block[(offset+int64(n))%int64(len(b.block)):])
	}
	return n, nil
}

func (b body) reader() io.Reader { return io.NewSectionReader(b, 0, b.size) }

// A matcher compares what is written to it with a body. That is inside the
// timing, for every entrant alike, in place of a copy into memory.
type matcher struct {
	body
	at int64
}

func (m *matcher) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		want := m.block[m.at%int64(len(m.block)):]
		n := min(len(want), len(rest))
		if !bytes.Equal(want[:n], rest[:n]) {
			return 0, errWrong
		}
		rest, m.at = rest[n:], m.at+int64(n)
	}
	return len(p), nil
}

func (b body) compare(o object, offset, length int64) error {
	m := &matcher{b, offset}
	if err := o.read(m, offset, length); err != nil || m.at == offset+length {
		return err
	}
	return errWrong
}

// withStore makes an entrant of a trial on a store and a body.
func withStore(maker storeMaker, size int, build func(*installation, store, body) (trial, error)) entrant {
	return func(ctx context.Context, in *installation) (trial, error) {
		s, err := maker(ctx, in)
		if err != nil {
			return trial{}, err
		}
		b, err := newBody(size)
		if err != nil {
			return trial{}, err
		}
		return build(in, s, b)
	}
}

func put(maker storeMaker, size int) entrant {
	return withStore(maker, size, func(_ *installation, s store, b body) (trial, error) {
		var o object
		return trial{
			prepare: func() error { vary(b.block); return nil },
			work:    func() (_ int, err error) { o, err = s(b.reader()); return 1, err },
			check: func() error {
				// The stock client may ask a replica that has not had all of the put.
				return errors.Join(unlessStale(func() error { return b.compare(o, 0, b.size) }), unlessStale(o.remove))
			},
		}, nil
	})
}

// putMany puts n small blobs, 16 at a time, and then checks and removes them.
func putMany(maker storeMaker, n int) entrant {
	const size = 4 * kiB
	return withStore(maker, n*size, func(_ *installation, s store, b body) (trial, error) {
		objects := make([]object, n)
		each := func(do func(i int, part body) error) error {
			var group errgroup.Group
			group.SetLimit(16)
			for i := range n {
				group.Go(func() error { return do(i, body{b.block[i*size : (i+1)*size], size}) })
			}
			return group.Wait()
		}
		return trial{
			prepare: func() error { _, err := rand.Read(b.block); return err },
			work: func() (int, error) {
				return n, each(func(i int, part body) (err error) { objects[i], err = s(part.reader()); return err })
			},
			check: func() error {
				return each(func(i int, part body) error {
					return errors.Join(part.compare(objects[i], 0, size), objects[i].remove())
				})
			},
		}, nil
	})
}

func unlessStale(step func() error) error {
	err := step()
	for try := 0; try < 100 && (errors.Is(err, jetstream.ErrObjectNotFound) || errors.Is(err, jetstream.ErrDigestMismatch)); try++ {
		time.Sleep(10 * time.Millisecond)
		err = step()
	}
	return err
}

// get reads a blob that was put just before, as a receiver does.
func get(maker storeMaker, size int) entrant {
	return withStore(maker, size, func(_ *installation, s store, b body) (trial, error) {
		var o object
		return trial{
			prepare: func() (err error) { vary(b.block); o, err = s(b.reader()); return err },
			work:    func() (int, error) { return 1, b.compare(o, 0, b.size) },
			check:   func() error { return o.remove() },
		}, nil
	})
}

// getRange reads a different MiB near the middle of one blob in each round.
func getRange(maker storeMaker, size int) entrant {
	return withStore(maker, size, func(_ *installation, s store, b body) (trial, error) {
		o, err := s(b.reader())
		offset := b.size / 2
		return trial{work: func() (int, error) {
			offset += b.size/64 + 1
			return 1, b.compare(o, offset-b.size/12, miB)
		}}, err
	})
}

// putKnown puts a file that the store has had before.
func putKnown(maker storeMaker, size int) entrant {
	return withStore(maker, size, func(in *installation, s store, b body) (trial, error) {
		f, err := os.CreateTemp("", "blobbus-bench-")
		if err != nil {
			return trial{}, err
		}
		in.closers = append(in.closers, func() { f.Close(); os.Remove(f.Name()) })
		if _, err := io.Copy(f, b.reader()); err != nil {
			return trial{}, err
		}
		_, err = s(b.reader())
		var o object
		return trial{
			prepare: func() error { _, err := f.Seek(0, io.SeekStart); return err },
			work:    func() (_ int, err error) { o, err = s(f); return 1, err },
			check:   func() error { return b.compare(o, 0, b.size) },
		}, err
	})
}
