package history

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"strings"
)

// files keeps the key a/b in the file a/b.json. The suffix lets a key be both a
// document and the parent of others.
type files struct{ dir string }

const (
	fileSuffix = ".json"
	// A segment longer than maxName continues in a subfolder, whose parent's
	// name ends in continued.
	maxName   = 200
	continued = "+"
)

func openFiles(dir string, _ *slog.Logger) (backend, error) {
	return files{dir}, os.MkdirAll(dir, 0o755)
}

// path escapes a key, so that no file system refuses it, confuses it with one in
// another case, or follows it out of the folder.
func (f files) path(key string) string {
	path := append(make([]byte, 0, len(f.dir)+len(key)+16), f.dir...)
	for segment := range strings.SplitSeq(key, "/") {
		path = append(path, filepath.Separator)
		start := len(path)
		for i := range len(segment) {
			if len(path)-start >= maxName {
				path = append(append(path, continued...), filepath.Separator)
				start = len(path)
			}
			c := segment[i]
			plain := 'a' <= c && c <= 'z' || '0' <= c && c <= '9' || c == '-' || c == '_'
			if plain && (len(path) > start || !isDevice(segment[i:])) {
				path = append(path, c)
			} else {
				path = fmt.Appendf(path, "%%%02X", c)
			}
		}
	}
	return string(path)
}

// isDevice reports whether Windows reserves the name.
func isDevice(name string) bool {
	if len(name) == 4 && '0' <= name[3] && name[3] <= '9' {
		return name[:3] == "com" || name[:3] == "lpt"
	}
	return name == "con" || name == "prn" || name == "aux" || name == "nul"
}

// key is the inverse of path, for a file.
func (f files) key(path string) (key string, ok bool) {
	name, ok := strings.CutSuffix(filepath.ToSlash(path[len(f.dir)+1:]), fileSuffix)
	key, err := url.PathUnescape(strings.ReplaceAll(name, continued+"/", ""))
	return key, ok && err == nil
}

func (f files) Get(key string) ([]byte, error) {
	value, err := os.ReadFile(f.path(key) + fileSuffix)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errNoKey
	}
	return value, err
}

func (f files) Put(key string, value []byte) error {
	path := f.path(key) + fileSuffix
	err := os.WriteFile(path, value, 0o644)
	if errors.Is(err, fs.ErrNotExist) {
		if err = os.MkdirAll(filepath.Dir(path), 0o755); err == nil {
			err = os.WriteFile(path, value, 0o644)
		}
	}
	return err
}

func (f files) Delete(key string) error {
	if err := os.Remove(f.path(key) + fileSuffix); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (f files) DeletePrefix(prefix string) error {
	return os.RemoveAll(f.path(prefix))
}

func (f files) ScanPrefix(prefix string, each func(key string, value []byte) error) error {
	return filepath.WalkDir(f.path(prefix), func(path string, entry fs.DirEntry, err error) error {
		key, ok := f.key(path)
		var value []byte
		if err == nil {
			if !ok || !entry.Type().IsRegular() {
				return nil
			}
			value, err = os.ReadFile(path)
		}
		switch {
		case errors.Is(err, fs.ErrNotExist): // an empty prefix, or deleted meanwhile
			return nil
		case err != nil:
			return err
		}
		return each(key, value)
	})
}

func (files) Close() error { return nil }
