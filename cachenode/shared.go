package cachenode

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"

	"golang.org/x/sync/semaphore"

	"github.com/blobbus/blobbus/objectstore"
)

// A sharedFile is a file of one or more folders, each of which has a hard link to
// it. It counts once towards the size limit, and goes with the last of them.
type sharedFile struct {
	name  string // in sharedFolder
	size  int64
	users int // layouts that list it; index.mu guards it

	busy  *semaphore.Weighted // taken to touch the file, and guards stamp
	stamp stamp               // when this run last verified it; zero if never
}

// sharedName includes the executable bit, because all links to a file have one mode.
func sharedName(e objectstore.TreeEntry) string {
	name := e.Digest + "-" + strconv.FormatInt(e.Size, 10)
	if e.Executable {
		name += "-x"
	}
	return name
}

// ofContents leaves out the change time, which every new link to a file sets.
func (s stamp) ofContents() stamp {
	s.changed = 0
	return s
}

// share counts a folder's files as used. Empty files are not shared: they take no
// room, and a folder may have more of them than a file can have links. It needs x.mu.
func (x *index) share(tree objectstore.Tree) *layout {
	l := &layout{tree: tree, bytes: tree.Info().Bytes, files: make([]*sharedFile, len(tree.Entries))}
	for i, e := range tree.Entries {
		if e.Type != objectstore.TreeFile || e.Size == 0 {
			continue
		}
		name := sharedName(e)
		f := x.shared[name]
		if f == nil {
			f = &sharedFile{name: name, size: e.Size, busy: semaphore.NewWeighted(1)}
			x.shared[name] = f
		}
		if f.users++; f.users == 1 {
			x.bytes += f.size
		}
		l.files[i] = f
	}
	return l
}

// unshare undoes share, and returns the files to pass to removeUnused. It needs x.mu.
func (x *index) unshare(l *layout) (unused []*sharedFile) {
	for f := range l.sharedFiles() {
		if f.users--; f.users == 0 {
			x.bytes -= f.size
			unused = append(unused, f)
		}
	}
	return unused
}

// removeUnused deletes those of the files that no folder has come to use meanwhile.
func (x *index) removeUnused(files []*sharedFile) {
	for _, f := range files {
		_ = f.busy.Acquire(context.Background(), 1)
		x.mu.Lock()
		unused := f.users == 0 && x.shared[f.name] == f
		x.mu.Unlock()
		if unused {
			path := x.disk.own(sharedFolder, f.name)
			_, _ = os.Remove(path), os.Remove(path+partialSuffix) // The next start tries again.
			f.stamp = stamp{}
		}
		x.mu.Lock()
		if unused && f.users == 0 {
			delete(x.shared, f.name)
		}
		x.mu.Unlock()
		f.busy.Release(1)
	}
}

// readyShared verifies one file of a folder, and downloads it if it is missing or
// wrong. The hold on the folder's tree keeps the blob meanwhile.
func (l *loader) readyShared(ctx context.Context, f *sharedFile, job string, e objectstore.TreeEntry) (now stamp, downloaded bool, err error) {
	if err := f.busy.Acquire(ctx, 1); err != nil {
		return stamp{}, false, err
	}
	defer f.busy.Release(1)
	path := l.disk.own(sharedFolder, f.name)
	now, err = stampOf(path)
	if err == nil && now.ofContents() == f.stamp && !l.cfg.VerifyAlways {
		return f.stamp, false, nil
	}
	rec := record{Key: e.Key(job), Size: e.Size}
	if err == nil {
		now, err = l.match(ctx, path, rec)
	}
	if downloaded = isBadCopy(err); downloaded {
		if !errors.Is(err, fs.ErrNotExist) {
			l.index.countBadCopy(rec.Key, err)
		}
		now, err = l.downloadShared(ctx, rec, path, modeOf(e))
	}
	if err != nil {
		return stamp{}, false, fmt.Errorf("%s: %w", e.Path, err)
	}
	f.stamp = now.ofContents()
	return f.stamp, downloaded, nil
}

func (l *loader) downloadShared(ctx context.Context, rec record, path string, mode fs.FileMode) (stamp, error) {
	if err := l.transfers.Acquire(ctx, 1); err != nil {
		return stamp{}, err
	}
	defer l.transfers.Release(1)
	partial := path + partialSuffix
	err := l.complete(ctx, rec, partial)
	if err == nil {
		err = seal(partial, mode)
	}
	if err == nil {
		err = os.Rename(partial, path)
	}
	if err != nil {
		if !isTransient(err) {
			_ = os.Remove(partial) // It goes with its folder otherwise.
		}
		return stamp{}, err
	}
	return stampOf(path)
}
