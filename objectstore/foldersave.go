package objectstore

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"github.com/blobbus/blobbus/objectstore/internal/stage"
	"github.com/blobbus/blobbus/objectstore/internal/tree"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// A SaveOption changes how a folder is written out.
type SaveOption func(*saveOptions)

type saveOptions struct {
	replace  bool
	progress func(done, total int64)
}

// SaveProgress is [WithProgress] for all the files of a folder together.
func SaveProgress(report func(done, total int64)) SaveOption {
	return func(o *saveOptions) { o.progress = report }
}

// Replace lets [Folder.Save] take the place of a folder that is not empty, and
// delete all that was in it. Files that have not changed are copied from there
// rather than fetched.
func Replace() SaveOption { return func(o *saveOptions) { o.replace = true } }

func saveOptionsOf(opts []SaveOption) (o saveOptions) {
	for _, opt := range opts {
		opt(&o)
	}
	return o
}

// Save writes the folder to dir, whole or not at all: it checks every file, builds
// the folder beside dir, and renames it. Unless dir is absent or empty, or the
// options include [Replace], it fails with [fs.ErrExist].
func (f *Folder) Save(ctx context.Context, dir string, opts ...SaveOption) error {
	o := saveOptionsOf(opts)
	staged, err := stage.Begin(dir, o.replace)
	if err != nil {
		return err
	}
	defer staged.Close()
	progress := &meter{report: o.progress, total: f.Tree.Info().Bytes}
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(filesAtOnce)
	for _, e := range f.Tree.Entries {
		if groupCtx.Err() != nil {
			break
		}
		local, localErr := filepath.Localize(e.Path)
		switch {
		case localErr != nil:
			err = wire.Invalid("this system does not allow the path %q: rename it and put the folder again", e.Path)
		case e.Type == TreeDir:
			err = staged.New.Mkdir(local, 0o777)
		case e.Type == TreeLink:
			err = staged.New.Symlink(filepath.FromSlash(e.Target), local)
		default:
			group.Go(func() error { return f.saveFile(groupCtx, staged, local, e, progress) })
		}
		if err != nil {
			group.Go(func() error { return err }) // It stops the other files.
			break
		}
	}
	if err := group.Wait(); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return staged.Commit()
}

func (f *Folder) saveFile(ctx context.Context, staged *stage.Stage, local string, e TreeEntry, progress *meter) (err error) {
	mode := fs.FileMode(0o666)
	if e.Executable {
		mode = 0o777
	}
	out, err := staged.New.OpenFile(local, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, out.Close()) }()
	if staged.Old != nil && copyIfSame(ctx, out, staged.Old, local, e) {
		progress.add(e.Size)
		return out.Sync()
	}
	if _, err := out.Seek(0, io.SeekStart); err != nil {
		return err
	}
	if err := f.copyFile(ctx, out, e, progress); err != nil {
		return err
	}
	return out.Sync()
}

// copyIfSame copies a file of the old folder, and reports whether what it wrote has
// the entry's digest. It never writes more than the entry's size.
func copyIfSame(ctx context.Context, out io.Writer, old *os.Root, local string, e TreeEntry) bool {
	if info, err := old.Lstat(local); err != nil || !info.Mode().IsRegular() || info.Size() != e.Size {
		return false
	}
	in, err := old.Open(local)
	if err != nil {
		return false
	}
	defer in.Close()
	digest, _, err := tree.Sum(ctx, io.TeeReader(io.LimitReader(in, e.Size), out))
	return err == nil && digest == e.Digest
}
