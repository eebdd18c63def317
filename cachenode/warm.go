package cachenode

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore"
)

// Warm fills so many nodes at once, each with so many files at once.
const (
	warmNodes = 64
	warmFiles = 4
)

// Readiness is what [Warm] achieved on one node.
type Readiness struct {
	Node string
	// Files and Bytes count the job's artifacts that the node has, verified.
	Files int
	Bytes int64
	// Err is nil if it has them all, and otherwise says why not.
	Err error
}

// Warm has every cache node fetch the artifacts of a job, and waits until each
// is ready or has failed. It reports on the nodes by name. The error is
// [objectstore.ErrNotFound] if the job has no held artifact and
// [bus.ErrNoResponders] if there is no node; one node's failure is in its
// Readiness. Downloads that have begun go on if ctx ends.
func Warm(ctx context.Context, blobs *objectstore.Client, job string, opts ...Option) ([]Readiness, error) {
	job = cmp.Or(job, objectstore.DefaultJob)
	sizes := map[objectstore.Key]int64{}
	var folders int64
	for info, err := range blobs.List(ctx, objectstore.InJob(job), objectstore.OfKind(objectstore.Artifact)) {
		if err != nil {
			return nil, err
		}
		switch {
		case !info.DeleteAt.IsZero(), info.OnlyInFolders(): // A folder brings its own files.
		case info.Folder != nil:
			sizes[info.Key] = info.Folder.Bytes
			folders += info.Folder.Bytes
		default:
			sizes[info.Key] = info.Size
		}
	}
	if len(sizes) == 0 {
		return nil, bus.Errorf(&bus.Error{Code: "not_found"}, "job %q has no artifacts, or has finished", job)
	}
	nodes, absent, err := discover(ctx, blobs.Bus(), opts)
	if err != nil {
		return nil, err
	}
	if len(nodes)+len(absent) == 0 {
		return nil, bus.Errorf(bus.ErrNoResponders, `no cache node answers in namespace %q: start one with "blobbus worker --cache DIR"`, blobs.Bus().Namespace())
	}
	report := make([]Readiness, len(nodes))
	var warming errgroup.Group
	warming.SetLimit(warmNodes)
	for i, node := range nodes {
		warming.Go(func() error {
			report[i] = warmNode(ctx, blobs.Bus(), node, sizes, folders)
			return nil
		})
	}
	_ = warming.Wait()
	for _, name := range absent {
		report = append(report, Readiness{Node: name, Err: bus.Errorf(bus.ErrNoResponders, "no cache node of this name answers")})
	}
	slices.SortStableFunc(report, func(a, b Readiness) int { return cmp.Compare(a.Node, b.Node) })
	return report, nil
}

// warmNode leaves the bytes of folders out of its first check, as they may share files.
func warmNode(ctx context.Context, b *bus.Bus, node Stats, sizes map[objectstore.Key]int64, folders int64) Readiness {
	total := -folders
	for _, size := range sizes {
		total += size
	}
	if total > node.MaxBytes {
		return Readiness{Node: node.Name, Err: bus.Errorf(errFull, "the job's %d bytes exceed the cache's limit of %d", total, node.MaxBytes)}
	}
	r := askForAll(ctx, b, node, sizes, false)
	if r.Err != nil {
		return r
	}
	// The later files, or other work, may have pushed the earlier ones out.
	if r = askForAll(ctx, b, node, sizes, true); r.Err == nil && r.Files < len(sizes) {
		r.Err = bus.Errorf(errFull, "%d of the job's %d files were evicted or invalidated as soon as they arrived", len(sizes)-r.Files, len(sizes))
	}
	return r
}

// askForAll stops at the first failure.
func askForAll(ctx context.Context, b *bus.Bus, node Stats, sizes map[objectstore.Key]int64, peek bool) Readiness {
	r := Readiness{Node: node.Name}
	var mu sync.Mutex
	calls, ctx := errgroup.WithContext(ctx)
	calls.SetLimit(warmFiles)
	for key, size := range sizes {
		calls.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			ready, err := ask(ctx, b, node.ID, fetchRequest{Key: key.String(), Peek: peek})
			if ready {
				mu.Lock()
				defer mu.Unlock()
				r.Files++
				r.Bytes += size
			}
			return err
		})
	}
	r.Err = calls.Wait()
	return r
}
