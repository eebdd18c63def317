//go:build unix

package logship

import (
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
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

func TestNameThatIsNotUTF8IsServedAsLatin1(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the file system may refuse such a name")
	}
	s := newSite(t)
	s.start(Config{Name: "w"}).write("\xe9t\xe9/caf\xe9.log", "hello\n")
	require.Equal(t, []string{"été/café.log"}, s.fileNames("w"))
	s.requireDownload("hello\n", "w", "été/café.log")
}
