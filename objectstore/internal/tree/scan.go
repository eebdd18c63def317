package tree

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"runtime"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// List returns the layout of a folder. Its files have sizes, but no digests yet.
func List(ctx context.Context, folder fs.FS) (t Tree, err error) {
	err = fs.WalkDir(folder, ".", func(name string, d fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case name == "." && !d.IsDir():
			return wire.Invalid("it is a file, not a folder")
		case name == ".":
			return nil
		case len(t.Entries) == MaxEntries:
			return TooMany()
		}
		if err := CheckPath(name); err != nil {
			return err
		}
		e, err := describe(folder, name, d)
		if t.Entries = append(t.Entries, e); err != nil {
			return err
		}
		return ctx.Err()
	})
	if err != nil {
		return Tree{}, err
	}
	Sort(t.Entries)
	return t, CheckLayout(t)
}

func describe(folder fs.FS, name string, d fs.DirEntry) (Entry, error) {
	switch d.Type() {
	case fs.ModeDir:
		return Entry{Path: name, Type: Dir}, nil
	case fs.ModeSymlink:
		target, err := fs.ReadLink(folder, name)
		return Entry{Path: name, Type: Link, Target: filepath.ToSlash(target)}, err
	case 0:
		info, err := d.Info()
		if err != nil {
			return Entry{}, err
		}
		return Entry{Path: name, Type: File, Size: info.Size(), Executable: info.Mode()&0o100 != 0}, nil
	}
	return Entry{}, Unsupported(name)
}

// Unsupported returns the error for a socket, a pipe or a device.
func Unsupported(name string) error {
	return wire.Invalid("%.256q is neither a file, a folder nor a link: move it out of the folder", name)
}

var buffers = sync.Pool{New: func() any { return new([128 << 10]byte) }}

// Hash fills in the digests of some files, using every core.
func Hash(ctx context.Context, folder fs.FS, files []*Entry) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(min(runtime.GOMAXPROCS(0), 16))
	for _, e := range files {
		group.Go(func() error {
			f, err := folder.Open(e.Path)
			if err != nil {
				return err
			}
			defer f.Close()
			if e.Digest, e.Size, err = Sum(ctx, f); err != nil {
				return fmt.Errorf("%s: %w", e.Path, err)
			}
			return nil
		})
	}
	return group.Wait()
}

// Sum reads r to its end, and returns its SHA-256 in hex and its size.
func Sum(ctx context.Context, r io.Reader) (digest string, size int64, err error) {
	hash, buffer := sha256.New(), buffers.Get().(*[128 << 10]byte)
	defer buffers.Put(buffer)
	for err = ctx.Err(); err == nil; {
		var n int
		if n, err = r.Read(buffer[:]); err == nil {
			err = ctx.Err()
		}
		hash.Write(buffer[:n])
		size += int64(n)
	}
	if err != io.EOF { //nolint:errorlint // A wrapped EOF is a failure, not the end.
		return "", 0, err
	}
	return hex.EncodeToString(hash.Sum(nil)), size, nil
}
