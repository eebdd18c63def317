package stage_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/objectstore/internal/stage"
)

func TestDestinationChangesOnlyAtTheCommitAndNothingIsLeftBesideIt(t *testing.T) {
	parent := t.TempDir()
	dir := filepath.Join(parent, "model")
	build := func(file string, commit bool) (found []string) {
		s, err := stage.Begin(dir, true)
		require.NoError(t, err)
		require.NoError(t, s.New.WriteFile(file, nil, 0o600))
		if commit {
			require.NoError(t, s.Commit())
		}
		s.Close()
		found, err = fs.Glob(os.DirFS(parent), "*/*")
		require.NoError(t, err)
		return found
	}
	require.Empty(t, build("abandoned", false))
	require.Equal(t, []string{"model/first"}, build("first", true))
	require.Equal(t, []string{"model/first"}, build("abandoned", false))
	require.Equal(t, []string{"model/second"}, build("second", true))

	_, err := stage.Begin(dir, false)
	require.ErrorIs(t, err, fs.ErrExist)
}
