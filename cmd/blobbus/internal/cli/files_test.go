package cli

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestFileIsReplacedWholeOrNotAtAll(t *testing.T) {
	dir := t.TempDir()
	path, link := filepath.Join(dir, "file"), filepath.Join(dir, "link")
	require.NoError(t, os.WriteFile(path, []byte("old"), 0o700))
	require.NoError(t, os.Symlink("file", link))
	attempt := func(result error) string {
		require.ErrorIs(t, new(App).WriteOutput(link, func(w io.Writer) error {
			_, err := io.WriteString(w, "new")
			return errors.Join(err, result)
		}), result)
		require.Len(t, must(os.ReadDir(dir)), 2)
		return string(must(os.ReadFile(path)))
	}
	require.Equal(t, "old", attempt(io.ErrUnexpectedEOF))
	require.Equal(t, "new", attempt(nil))
	require.Equal(t, os.FileMode(0o700), must(os.Stat(path)).Mode())
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
