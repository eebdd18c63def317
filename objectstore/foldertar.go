package objectstore

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"time"

	"github.com/blobbus/blobbus/objectstore/internal/tree"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// PutTar is [Folders.Put] for a folder that comes as an uncompressed tar archive.
// A stream can be read only once, so every file is sent, though equal bytes are
// still stored once.
func (f Folders) PutTar(ctx context.Context, job string, archive io.Reader, opts ...PutOption) (Info, error) {
	return f.put(ctx, job, opts, func(w *folderWriter) (Tree, error) {
		entries := map[string]TreeEntry{}
		counted := &countingReader{r: archive}
		in := tar.NewReader(counted)
		for {
			before := counted.n
			header, err := in.Next()
			// The reader also reports the end of a stream that stops between two files,
			// without the two empty blocks that end an archive.
			const endMarker = 1024
			switch {
			case errors.Is(err, io.EOF) && counted.n-before >= endMarker:
				t := Tree{Entries: slices.Collect(maps.Values(entries))}
				tree.Sort(t.Entries)
				return t, nil
			case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, tar.ErrHeader):
				return Tree{}, wire.Invalid("the input is not a whole, uncompressed tar archive (%w)", err)
			case err != nil:
				return Tree{}, err
			}
			if err := w.addFromTar(ctx, entries, header, in); err != nil {
				return Tree{}, err
			}
		}
	})
}

type countingReader struct {
	r io.Reader
	n int64
}

func (c *countingReader) Read(p []byte) (int, error) {
	n, err := c.r.Read(p)
	c.n += int64(n)
	return n, err
}

// addFromTar stores one member. As in tar itself, a later one replaces an earlier
// one of its name.
func (w *folderWriter) addFromTar(ctx context.Context, entries map[string]TreeEntry, header *tar.Header, body io.Reader) error {
	e := TreeEntry{Path: path.Clean(header.Name)}
	if header.Typeflag == tar.TypeXGlobalHeader || e.Path == "." && header.Typeflag == tar.TypeDir {
		return nil
	}
	if err := tree.CheckPath(e.Path); err != nil {
		return err
	}
	switch header.Typeflag {
	case tar.TypeDir:
		e.Type = TreeDir
	case tar.TypeSymlink:
		e.Type, e.Target = TreeLink, header.Linkname
	case tar.TypeLink:
		first := entries[path.Clean(header.Linkname)]
		if first.Type != TreeFile {
			return wire.Invalid("%q is a hard link to %.256q, which is not an earlier file of the archive", e.Path, header.Linkname)
		}
		first.Path = e.Path
		e = first
	case tar.TypeReg, tar.TypeGNUSparse:
		info, err := w.putFile(ctx, e.Path, body)
		if err != nil {
			return err
		}
		e.Type, e.Size, e.Digest, e.Executable = TreeFile, info.Size, info.Digest, header.Mode&0o100 != 0
	default:
		return tree.Unsupported(e.Path)
	}
	entries[e.Path] = e
	for dir := path.Dir(e.Path); dir != "." && entries[dir].Type == ""; dir = path.Dir(dir) {
		entries[dir] = TreeEntry{Path: dir, Type: TreeDir}
	}
	if len(entries) > tree.MaxEntries {
		return tree.TooMany()
	}
	return nil
}

// WriteTar writes the folder as a tar archive. After a failure, the archive lacks
// its end. It takes [SaveProgress].
func (f *Folder) WriteTar(ctx context.Context, w io.Writer, opts ...SaveOption) error {
	progress := meter{report: saveOptionsOf(opts).progress, total: f.Tree.Info().Bytes}
	out, now := tar.NewWriter(w), time.Now()
	for _, e := range f.Tree.Entries {
		header := &tar.Header{Name: e.Path, Typeflag: tar.TypeReg, Mode: 0o644, ModTime: now.Truncate(time.Second)}
		switch e.Type {
		case TreeDir:
			header.Name, header.Typeflag, header.Mode = e.Path+"/", tar.TypeDir, 0o755
		case TreeLink:
			header.Typeflag, header.Linkname, header.Mode = tar.TypeSymlink, e.Target, 0o777
		case TreeFile:
			if header.Size = e.Size; e.Executable {
				header.Mode = 0o755
			}
		}
		// The header comes first, so that a file which cannot be read leaves the archive
		// cut inside that file, where every tar program notices.
		if err := out.WriteHeader(header); err != nil {
			return err
		}
		if e.Type == TreeFile {
			if err := f.copyFile(ctx, out, e, &progress); err != nil {
				return err
			}
		}
	}
	return out.Close()
}

func (f *Folder) copyFile(ctx context.Context, w io.Writer, e TreeEntry, progress *meter) error {
	r, err := f.Open(ctx, e.Path, AlreadyHeld(), WithProgress(progress.part()))
	if err != nil {
		return err
	}
	defer r.Close()
	if _, err := r.WriteTo(w); err != nil {
		return fmt.Errorf("%s: %w", e.Path, err)
	}
	return nil
}
