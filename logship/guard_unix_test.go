//go:build unix

package logship

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/logship/internal/logtest"
)

func TestOnlyRegularFilesInsideTheFolderAreServed(t *testing.T) {
	s := newSite(t)
	outside := &worker{t: t, dir: t.TempDir()}
	outside.write("private.txt", "private\n")
	outside.write("logs/sub/app.log", "public\n")
	dir, private := filepath.Join(outside.dir, "logs"), filepath.Join(outside.dir, "private.txt")
	for link, target := range map[string]string{"current": "sub/app.log", "up.log": "../private.txt", "abs.log": private, "parent": "..", "loop": "loop"} {
		require.NoError(t, os.Symlink(target, filepath.Join(dir, link)))
	}
	require.NoError(t, syscall.Mkfifo(filepath.Join(dir, "pipe.log"), 0o600))
	s.start(Config{Name: "w", Dirs: []string{dir}, LastWords: 1024})

	require.Equal(t, []string{"current", "sub/app.log"}, s.fileNames("w"))
	s.requireDownload("public\n", "w", "current")
	for _, name := range []string{"../private.txt", "sub/../../private.txt", private, "up.log", "abs.log", "parent/private.txt", "loop", "pipe.log", "pipe.log/x", "sub", ".", "a\x00b"} {
		_, err := s.download("w", name)
		assert.ErrorIs(t, err, ErrUnknownFile, name)
		assert.ErrorIs(t, firstError(s.Follow(t.Context(), "w", name)), ErrUnknownFile, name)
		assert.ErrorIs(t, firstError(s.Search(t.Context(), "w", name, ".")), ErrUnknownFile, name)
	}
	assert.Empty(t, collect(t, s.Search(t.Context(), "w", "", "private")))
}

func TestLinksAreFollowedOnlyIntoAllowedFolders(t *testing.T) {
	s := newSite(t)
	node := &worker{t: t, dir: t.TempDir()}
	cri := func(second int, text string) string {
		return fmt.Sprintf("2026-01-02T03:04:0%dZ stderr F %s\n", second, text)
	}
	node.write("pods/api/0.log.20260102-030401.gz", string(logtest.Gzip([]byte(cri(1, "one")))))
	node.write("pods/api/0.log", cri(2, "two"))
	node.write("private/key", "private\n")
	containers := filepath.Join(node.dir, "containers")
	require.NoError(t, os.Mkdir(containers, 0o700))
	for link, target := range map[string]string{"containers/api.log": "pods/api/0.log", "containers/key.log": "pods/key", "pods/key": "private/key"} {
		require.NoError(t, os.Symlink(filepath.Join(node.dir, target), filepath.Join(node.dir, link)))
	}
	s.start(Config{Name: "strict", Dirs: []string{containers}})
	s.start(Config{Name: "node", Dirs: []string{containers}, LinkDirs: []string{filepath.Join(node.dir, "pods")}})

	files, skipped, err := s.List(t.Context(), "strict")
	require.NoError(t, err)
	assert.Empty(t, files)
	require.Len(t, skipped, 2)
	assert.Contains(t, skipped[0].Reason, "--allow-links")
	assert.Equal(t, []string{"strict/api.log", "strict/key.log"}, read(t, s.Search(t.Context(), "strict", "", ".")).skipped)

	got := read(t, s.Merge(t.Context(), "node", "", Between("2026-01-01", "")))
	assert.Equal(t, []string{"one", "two"}, textOf(got.lines))
	assert.Equal(t, []string{"node/key.log"}, got.skipped)
	for _, name := range []string{"key.log", "key.log.1", "api.log/../../key"} {
		_, err := s.download("node", name)
		assert.ErrorIs(t, err, ErrUnknownFile, name)
	}

	v := s.watch("node", "api.log", Between("2026-01-01", ""))
	assert.Equal(t, []string{"one", "two"}, v.lines(2))
	node.write("pods/api/0.log", cri(3, "three"))
	node.rename("pods/api/0.log", "pods/api/0.log.20260102-030403")
	node.write("pods/api/0.log", cri(4, "four"))
	assert.Equal(t, []string{"three", "four"}, v.lines(2))
}

func TestNameThatIsNotUTF8IsServedAsLatin1(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the file system may refuse such a name")
	}
	s := newSite(t)
	s.start(Config{Name: "w"}).write("\xe9t\xe9/caf\xe9.log", "hello\n")
	require.Equal(t, []string{"été/café.log"}, s.fileNames("w"))
	s.requireDownload("hello\n", "w", "été/café.log")
}
