package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/blobbus/blobbus/cachenode/history"
	"github.com/blobbus/blobbus/objectstore"
)

type bench struct {
	archives, reads, additions int

	dir   string
	blobs *objectstore.Client
	keys  []objectstore.Key // of the stored archives, by job
}

// side holds one backend's results. Times are in seconds.
type side struct {
	storage history.Storage

	load, files, bytes            float64
	read, overview, freshOverview float64
	addToFew, addToMany           float64
	restart, firstRead, deletion  float64
}

func (b *bench) measure(ctx context.Context, sides ...*side) error {
	// each runs one node at a time, on the folder of that name.
	each := func(folder string, jobs int, use func(s *side, node *history.Node, caughtUp float64) error) error {
		for _, s := range sides {
			start := time.Now()
			node, err := history.Open(b.blobs, history.Config{Dir: b.folder(s, folder), Storage: s.storage})
			if err != nil {
				return err
			}
			err = node.Sync(ctx)
			caughtUp := time.Since(start).Seconds()
			if err == nil {
				_, err = overview(node, jobs)
			}
			if err == nil {
				err = use(s, node, caughtUp)
			}
			if err = errors.Join(err, node.Close()); err != nil {
				return fmt.Errorf("%s: %w", s.storage, err)
			}
		}
		return nil
	}
	steps := []func() error{
		func() error { return b.store(ctx, b.archives/10) },
		func() error {
			return each("few", b.archives/10, func(s *side, node *history.Node, _ float64) (err error) {
				s.addToFew, _, err = b.add(ctx, node)
				return err
			})
		},
		func() error { return b.store(ctx, b.archives) },
		func() error {
			return each("many", b.archives, func(s *side, node *history.Node, caughtUp float64) error {
				s.load = caughtUp
				return b.use(ctx, s, node)
			})
		},
		func() error {
			return each("many", b.archives, func(s *side, node *history.Node, caughtUp float64) (err error) {
				s.restart = caughtUp
				s.firstRead, err = median(b.archives/10, func(job int) (time.Duration, error) { return read(node, job, 0) })
				return err
			})
		},
		func() error { return b.remove(ctx, b.keys[b.archives/2:]) },
		func() error {
			return each("many", b.archives/2, func(s *side, _ *history.Node, caughtUp float64) error {
				s.deletion = caughtUp
				return nil
			})
		},
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) folder(s *side, name string) string {
	return filepath.Join(b.dir, name+"-"+string(s.storage))
}

// store adds archives until there are so many.
func (b *bench) store(ctx context.Context, total int) error {
	have := len(b.keys)
	b.keys = append(b.keys, make([]objectstore.Key, total-have)...)
	var puts errgroup.Group
	puts.SetLimit(4)
	for job := have; job < total; job++ {
		puts.Go(func() error {
			a, err := history.Put(ctx, b.blobs, archive(job))
			b.keys[job] = a.Key
			return err
		})
	}
	return puts.Wait()
}

func (b *bench) remove(ctx context.Context, keys []objectstore.Key) error {
	for _, key := range keys {
		if err := b.blobs.Delete(ctx, key, objectstore.Force()); err != nil {
			return err
		}
	}
	return nil
}

// use measures a node that has just loaded all the archives.
func (b *bench) use(ctx context.Context, s *side, node *history.Node) error {
	random := rand.New(rand.NewPCG(1, 1))
	var errs [4]error
	s.read, errs[0] = median(b.reads, func(int) (time.Duration, error) {
		return read(node, random.IntN(b.archives), random.IntN(documentsPerArchive-1))
	})
	s.overview, errs[1] = median(b.additions, func(int) (time.Duration, error) { return overview(node, b.archives) })
	errs[2] = filepath.WalkDir(b.folder(s, "many"), func(_ string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		info, err := entry.Info()
		if errors.Is(err, os.ErrNotExist) { // compacted away meanwhile
			return nil
		} else if err == nil {
			s.files++
			s.bytes += float64(info.Size())
		}
		return err
	})
	s.addToMany, s.freshOverview, errs[3] = b.add(ctx, node)
	return errors.Join(errs[:]...)
}

// add times an archive from the start of its Put until the node serves it, and
// then the overview. It leaves the store as it was.
func (b *bench) add(ctx context.Context, node *history.Node) (added, listed float64, err error) {
	var keys []objectstore.Key
	var overviews []time.Duration
	added, err = median(b.additions, func(i int) (time.Duration, error) {
		job := len(b.keys) + i
		documents, start := archive(job), time.Now()
		a, err := history.Put(ctx, b.blobs, documents)
		if err != nil {
			return 0, err
		}
		keys = append(keys, a.Key)
		for _, err := read(node, job, 0); err != nil; _, err = read(node, job, 0) {
			if time.Since(start) > time.Minute {
				return 0, err
			}
			time.Sleep(100 * time.Microsecond)
		}
		took := time.Since(start)
		listing, err := overview(node, job+1)
		overviews = append(overviews, listing)
		return took, err
	})
	if err != nil {
		return 0, 0, err
	}
	return added, middle(overviews), errors.Join(b.remove(ctx, keys), node.Sync(ctx))
}

// get calls the handler itself, since a socket would cost both sides the same.
func get(node *history.Node, path string) ([]byte, time.Duration) {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, path, nil)
	start := time.Now()
	node.ServeHTTP(w, r)
	return w.Body.Bytes(), time.Since(start)
}

func read(node *history.Node, job, n int) (time.Duration, error) {
	path, want := document(job, n)
	got, took := get(node, path)
	if !bytes.Equal(got, want) {
		return 0, fmt.Errorf("%s answers %.80s", path, got)
	}
	return took, nil
}

func overview(node *history.Node, jobs int) (time.Duration, error) {
	body, took := get(node, "/jobs/overview")
	var got struct{ Jobs []struct{} }
	if err := json.Unmarshal(body, &got); err != nil {
		return 0, err
	}
	if len(got.Jobs) != jobs {
		return 0, fmt.Errorf("the overview lists %d jobs instead of %d", len(got.Jobs), jobs)
	}
	return took, nil
}

func median(n int, sample func(i int) (time.Duration, error)) (seconds float64, err error) {
	times := make([]time.Duration, n)
	for i := range times {
		if times[i], err = sample(i); err != nil {
			return 0, err
		}
	}
	return middle(times), nil
}

func middle(times []time.Duration) float64 {
	slices.Sort(times)
	return times[len(times)/2].Seconds()
}
