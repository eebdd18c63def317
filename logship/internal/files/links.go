package files

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/blobbus/blobbus/logship/internal/wire"
)

var errLinkLeaves = errors.New("it is a link that leads outside the served folders: start the worker with --allow-links and the folder that it leads to, such as /var/log/pods")

// followLink returns the allowed folder that a link in root leads into, which
// the caller closes, and the target's name there. Whatever happens to the link
// meanwhile, nothing outside that folder can be reached.
func (f *Folders) followLink(root *os.Root, link string) (*os.Root, string, error) {
	target, err := filepath.EvalSymlinks(filepath.Join(root.Name(), link))
	if err != nil {
		return nil, "", errors.New("it is a link whose target is missing or cannot be reached")
	}
	for _, allowed := range f.linkDirs {
		dir, err := filepath.EvalSymlinks(allowed)
		if err != nil {
			continue
		}
		if inside, err := filepath.Rel(dir, target); err == nil && filepath.IsLocal(inside) {
			root, err := os.OpenRoot(dir)
			return root, filepath.ToSlash(inside), err
		}
	}
	return nil, "", errLinkLeaves
}

// isForeignLink reports whether name is a link that root itself will not follow.
func isForeignLink(root *os.Root, name string) bool {
	info, err := root.Lstat(name)
	if err != nil || info.Mode()&fs.ModeSymlink == 0 {
		return false
	}
	_, err = root.Stat(name)
	return err != nil
}

// linked returns the file that a link leads to, and its rotations. These have no
// links of their own, so they go by the link's name with their suffix.
func (f *Folders) linked(root *os.Root, link, name string) (files []wire.File, err error) {
	other, target, err := f.followLink(root, link)
	if err != nil {
		return nil, err
	}
	defer other.Close()
	if info, err := other.Stat(target); err == nil && info.IsDir() {
		return nil, errors.New("it is a link to a folder: serve that folder with --logs")
	}
	for _, g := range generations(other, target) {
		if suffix, ok := strings.CutPrefix(g.Name, target); ok && LogOf(link+suffix) == LogOf(link) {
			files = append(files, wire.File{Name: name + suffix, Size: g.Size, ModTime: g.ModTime})
		}
	}
	return files, nil
}

// throughLink finds a file that linked has listed. If name is no such file it
// returns root itself, and otherwise it closes root.
func (f *Folders) throughLink(root *os.Root, name string) (*os.Root, string, error) {
	link := name
	if _, err := root.Lstat(name); err != nil {
		link = LogOf(name)
	}
	suffix, ok := strings.CutPrefix(name, link)
	if !ok || !isForeignLink(root, link) {
		return root, name, nil
	}
	defer root.Close()
	other, target, err := f.followLink(root, link)
	return other, path.Clean(target + suffix), err
}
