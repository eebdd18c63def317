package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
)

// openInput opens a FILE argument, where "-" is stdin. A regular file comes
// back as an *os.File, which a put can measure and read twice. Reads of
// anything else end with ctx, so that a silent pipe does not outlast Ctrl-C.
func (a *app) openInput(ctx context.Context, path string) (io.ReadCloser, error) {
	source := a.stdin
	if path != "-" {
		f, err := os.Open(path)
		if err != nil {
			return nil, fmt.Errorf("cannot read %s: %w", path, pathCause(err))
		}
		source = f
	}
	f, isFile := source.(*os.File)
	if isFile {
		switch info, err := f.Stat(); {
		case err == nil && info.IsDir():
			f.Close()
			return nil, fmt.Errorf("%s is a folder: name one file, or pack the folder with tar and give \"-\" to read the pipe", path)
		case err == nil && info.Mode().IsRegular() && info.Size() > 0: // files under /proc claim to be empty
			return f, nil
		}
	}

	r, w := io.Pipe()
	stop := context.AfterFunc(ctx, func() { w.CloseWithError(ctx.Err()) })
	go func() {
		defer stop()
		_, err := io.Copy(w, source)
		w.CloseWithError(err)
		if path != "-" {
			f.Close()
		}
	}()
	return r, nil
}

// pathCause strips the operation and path from a file system's error.
func pathCause(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}
