package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

// writeOutput lets write fill what an -o flag names: a file, "-" for stdout,
// or "" for stdout with a terminal kept safe.
func (a *app) writeOutput(path string, write func(io.Writer) error) error {
	switch {
	case path == "" && isTerminal(a.stdout):
		return write(&textOnly{w: a.stdout, cure: "use -o FILE, or -o - to print them anyway"})
	case path == "" || path == "-":
		return write(a.stdout)
	}
	existing, err := os.Stat(path)
	switch {
	case err != nil:
		return replaceFile(path, nil, write)
	case existing.IsDir():
		return fmt.Errorf("%s is a folder: name a file in it", path)
	case existing.Mode().IsRegular():
		return replaceFile(path, existing, write)
	}
	// A device or a pipe is there to be written to, not replaced.
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return errors.Join(write(f), f.Close())
}

// replaceFile writes beside path and renames, so that path is never partial
// and a failure leaves what was there. An existing file passes on its mode.
func replaceFile(path string, existing os.FileInfo, write func(io.Writer) error) (err error) {
	target := path
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		target = resolved
	}
	mode := os.FileMode(0o666)
	if existing != nil {
		mode = existing.Mode().Perm()
	}
	cannotWrite := func(err error) error { return fmt.Errorf("cannot write %s: %w", path, pathCause(err)) }
	f, err := os.OpenFile(filepath.Join(filepath.Dir(target), ".blobbus-"+rand.Text()), os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return cannotWrite(err)
	}
	defer func() {
		if err == nil {
			return
		}
		f.Close()
		os.Remove(f.Name())
		if own, ok := errors.AsType[*os.PathError](err); ok && own.Path == f.Name() {
			err = cannotWrite(own)
		}
	}()
	if existing != nil {
		_ = f.Chmod(mode) // undoes the umask; not every file system can
	}
	if err := write(f); err != nil {
		return err
	}
	if err := errors.Join(f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), target)
}

var errNotText = errors.New("these bytes are not plain text and could upset the terminal")

// textOnly passes text on, and stops at a write that holds a control code.
type textOnly struct {
	w    io.Writer
	cure string
	last byte
}

func (t *textOnly) Write(p []byte) (int, error) {
	for _, b := range p {
		c0 := b < ' ' && b != '\t' && b != '\n' && b != '\r'
		c1 := t.last == 0xC2 && b >= 0x80 && b < 0xA0 // in UTF-8
		if c0 || c1 {
			return 0, fmt.Errorf("%w: %s", errNotText, t.cure)
		}
		t.last = b
	}
	return t.w.Write(p)
}
