package files

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/logship/internal/logtest"
	"github.com/blobbus/blobbus/logship/internal/wire"
)

func TestLastWordsComeFromTheNewestLogsAndOneRotationOfEach(t *testing.T) {
	var logs LastWords
	for age, name := range []string{"app.log", "app.log.1", "app.log.2", "old.gz", "gc.log", "a", "b", "c", "d", "e", "main.log"} {
		logs.Tails = append(logs.Tails, tail{File: wire.File{Name: name, Size: 1, ModTime: time.Unix(int64(100-age), 0), Main: name == "main.log"}})
	}
	files, err := Newest(&logs)
	require.NoError(t, err)
	var names []string
	for _, file := range files {
		names = append(names, file.Name)
	}
	require.ElementsMatch(t, []string{"main.log", "app.log", "app.log.1", "gc.log", "a", "b", "c", "d"}, names)
}

func TestFollowTakesFromLastWordsOnlyWhatIsNew(t *testing.T) {
	dir := t.TempDir()
	logs, err := NewFolders(Config{Dirs: []string{dir}})
	require.NoError(t, err)
	log, seconds := logtest.NewRotator(t, dir), int64(0)
	// Each call writes lines, and returns last words and a position at their end.
	write := func(n int) (*LastWords, wire.Position) {
		log.Write(n)
		seconds++
		require.NoError(t, os.Chtimes(log.Path(0), time.Time{}, time.Unix(seconds, 0)))
		src, err := logs.open(t.Context(), "app.log")
		require.NoError(t, err)
		defer src.close()
		at, _ := src.position("app.log", src.Size)
		return new(GatherWords(t.Context(), logs, []wire.File{src.File}, 100)), at
	}
	catchUp := func(words *LastWords, from wire.Position) *scriptedViewer {
		v := &scriptedViewer{}
		require.NoError(t, Read(t.Context(), words, &wire.Query{Op: wire.OpFollow, File: "app.log", Resume: &from}, v))
		return v
	}

	_, first := write(200)
	words, second := write(2)
	v := catchUp(words, first)
	assert.Equal(t, log.Written[200:], v.lines)
	assert.Equal(t, second, *v.at, "so a restarted worker finds it in the file")

	log.Truncate()
	newWords, third := write(1)
	assert.Empty(t, catchUp(words, third).lines, "these were saved before the rotation")
	v = catchUp(newWords, second)
	assert.Equal(t, log.Written[202:], v.lines)
	assert.Equal(t, []wire.Notice{wire.Rotated}, v.notices)
}
