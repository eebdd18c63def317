package history

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/blobbus/blobbus/objectstore"
)

// Imported is the outcome of importing one file.
type Imported struct {
	Path    string
	Archive Archive
	// Err names the file and the cause. It is nil if the archive was stored.
	Err error
}

// ImportPath imports a file, or the files in a folder and its subfolders apart
// from hidden ones. A bad file is reported and the others still load. A job
// found at applications/<id>/jobs/, where Flink writes it, becomes part of that
// application.
func ImportPath(ctx context.Context, blobs *objectstore.Client, path string) iter.Seq[Imported] {
	return func(yield func(Imported) bool) {
		im := &importer{blobs: blobs}
		for f := range walk(path) {
			if !yield(f.load(ctx, im)) || ctx.Err() != nil {
				return
			}
		}
	}
}

// Watch imports what ImportPath would, and then looks for new and changed files
// every interval, which must be positive, until ctx ends. A file is read once it
// has not changed for an interval. Each failure is reported once, and retried
// unless the file itself is at fault. Removing a file leaves its archive stored.
func Watch(ctx context.Context, blobs *objectstore.Client, interval time.Duration, paths ...string) iter.Seq[Imported] {
	return func(yield func(Imported) bool) {
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		var before map[string]watchedFile
		for {
			now, im := map[string]watchedFile{}, &importer{blobs: blobs}
			for _, path := range paths {
				for f := range walk(path) {
					s, result, report := before[f.path].next(ctx, im, f)
					if ctx.Err() != nil || (report && !yield(result)) {
						return
					}
					now[f.path] = s
				}
			}
			before = now
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
			}
		}
	}
}

// A watchedFile is what Watch remembers of a file.
type watchedFile struct {
	info    fs.FileInfo
	done    bool   // imported, or invalid until it changes
	failure string // the last one reported
}

// next imports the file if that is due.
func (s watchedFile) next(ctx context.Context, im *importer, f foundFile) (_ watchedFile, _ Imported, report bool) {
	if f.err == nil {
		if s.info == nil || s.info.Size() != f.info.Size() || !s.info.ModTime().Equal(f.info.ModTime()) {
			return watchedFile{info: f.info}, Imported{}, false
		}
		if s.done {
			return s, Imported{}, false
		}
	}
	result := f.load(ctx, im)
	s.done = result.Err == nil || errors.Is(result.Err, objectstore.ErrInvalid)
	if result.Err == nil {
		return s, result, true
	}
	report = s.failure != result.Err.Error()
	s.failure = result.Err.Error()
	return s, result, report
}

// A foundFile is a regular file, or a path that could not be looked at.
type foundFile struct {
	path string
	info fs.FileInfo
	err  error
}

// walk yields files in name order, which puts an application's summary ahead of
// its jobs. It follows links to files, and to a folder only if that is the root.
func walk(root string) iter.Seq[foundFile] {
	var descend func(path string, enter bool, yield func(foundFile) bool) bool
	descend = func(path string, enter bool, yield func(foundFile) bool) bool {
		info, err := os.Stat(path)
		switch {
		case err != nil || info.Mode().IsRegular():
			return yield(foundFile{path, info, err})
		case !info.IsDir():
			return yield(foundFile{path: path, err: invalid("not a regular file")})
		case !enter:
			return true
		}
		entries, err := os.ReadDir(path)
		if err != nil {
			return yield(foundFile{path: path, err: err})
		}
		for _, e := range entries {
			if !strings.HasPrefix(e.Name(), ".") && !descend(filepath.Join(path, e.Name()), e.IsDir(), yield) {
				return false
			}
		}
		return true
	}
	return func(yield func(foundFile) bool) { descend(root, true, yield) }
}

func (f foundFile) load(ctx context.Context, im *importer) Imported {
	result := Imported{Path: f.path}
	err := f.err
	if err == nil {
		var file *os.File
		if file, err = os.Open(f.path); err == nil {
			defer file.Close()
			result.Archive, err = im.read(ctx, file, InApplication(applicationOf(f.path)))
		}
	}
	var pathErr *fs.PathError
	if errors.As(err, &pathErr) && pathErr.Path == f.path {
		err = pathErr.Err
	}
	if err != nil {
		result.Err = fmt.Errorf("%s: %w", f.path, err)
	}
	return result
}

// applicationOf returns the id in …/applications/<id>/jobs/<file>, or "".
func applicationOf(path string) string {
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	jobs := filepath.Dir(path)
	application := filepath.Dir(jobs)
	if filepath.Base(jobs) == "jobs" && filepath.Base(filepath.Dir(application)) == "applications" {
		return filepath.Base(application)
	}
	return ""
}
