package history

import (
	"context"
	"iter"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/objectstore"
)

func writeFiles(t *testing.T, dir string, files map[string]string) {
	for name, text := range files {
		path := filepath.Join(dir, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
	}
}

func TestImportPathReportsBadFilesAndLoadsTheRest(t *testing.T) {
	s, dir := newSite(t), t.TempDir()
	writeFiles(t, dir, map[string]string{
		"a-empty": "", "b-cut": jobFile("b", 1)[:50], "flat.gz": gzipped(jobFile("flat", 1)), ".flat.crc": "hidden",
		"cluster/applications/app/application-summary": applicationFile("app", 3),
		"cluster/applications/app/jobs/member":         jobFile("member", 2),
	})
	var got []string
	for result := range ImportPath(t.Context(), s.Blobs, dir) {
		if a := result.Archive; result.Err == nil {
			got = append(got, a.subject().String()+" in "+a.Application)
		} else {
			got = append(got, result.Err.Error())
		}
	}
	require.Equal(t, []string{
		filepath.Join(dir, "a-empty") + ": the file is empty",
		filepath.Join(dir, "b-cut") + ": the archive is truncated",
		"application app in ", "job member in app", "job flat in ",
	}, got)
	require.Equal(t, []string{"app", "member", "flat"}, s.storedIDs())

	next, stop := iter.Pull(ImportPath(t.Context(), s.Blobs, filepath.Join(dir, "missing")))
	defer stop()
	result, _ := next()
	require.ErrorIs(t, result.Err, os.ErrNotExist)
}

func TestWatchImportsFilesAsTheyAreFinished(t *testing.T) {
	s, dir := newSite(t), t.TempDir()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	pull, stop := iter.Pull(Watch(ctx, s.Blobs, 5*time.Millisecond, dir))
	defer stop()
	next := func() Imported {
		result, ok := pull()
		require.True(t, ok)
		return result
	}
	writeFiles(t, dir, map[string]string{"a": jobFile("a", 1), "b": jobFile("b", 2)[:40]})
	require.Equal(t, "a", next().Archive.ID)
	require.ErrorContains(t, next().Err, "truncated")

	writeFiles(t, dir, map[string]string{"b": jobFile("b", 2)})
	require.Equal(t, "b", next().Archive.ID, "neither file is reported twice")

	s.StopServer()
	writeFiles(t, dir, map[string]string{"sub/c": jobFile("c", 3)})
	require.ErrorIs(t, next().Err, objectstore.ErrNoServer)
	s.StartServer()
	require.Equal(t, "c", next().Archive.ID)
	cancel()
	_, ok := pull()
	require.False(t, ok)
}

func TestArchiveIsDurableAndOutlivesJobs(t *testing.T) {
	s := newSite(t)
	a, err := Put(t.Context(), s.Blobs, map[string]any{
		"/jobs/overview": map[string]any{"jobs": []any{map[string]any{"jid": "job-7"}}},
		"/jobs/job-7":    struct{ Rows int }{3},
	})
	require.NoError(t, err)
	require.Equal(t, a.Created, a.End)
	for _, job := range []string{"job-7", a.Key.Job()} {
		require.NoError(t, s.Blobs.FinishJob(t.Context(), job))
	}
	info, err := s.Blobs.Stat(t.Context(), a.Key)
	require.NoError(t, err)
	require.Zero(t, info.DeleteAt)
	require.Len(t, info.Copies, 2)
	require.Equal(t, `{"Rows":3}`, s.get(s.synced(Config{}), "/jobs/job-7"))

	require.ErrorIs(t, Delete(t.Context(), s.Blobs, ""), objectstore.ErrNotFound)
	require.ErrorIs(t, Delete(t.Context(), s.Blobs, "job"), objectstore.ErrNotFound)
	require.NoError(t, Delete(t.Context(), s.Blobs, "job-7"))
	s.WaitEmpty()
}

func TestRefusedPutStoresNothing(t *testing.T) {
	s := newSite(t)
	overview := map[string]any{"jobs": []any{map[string]any{"jid": "a"}}}
	for _, documents := range []map[string]any{
		nil,
		{"/jobs/a": 1},
		{"/jobs/overview": overview, "/jobs/b": 1},
		{"/jobs/overview": overview, "/jobs/a": make(chan int)},
	} {
		_, err := Put(t.Context(), s.Blobs, documents)
		require.ErrorIs(t, err, objectstore.ErrInvalid)
	}
	_, err := Put(t.Context(), s.Blobs, map[string]any{"/jobs/overview": overview}, InApplication("two words"))
	require.ErrorIs(t, err, objectstore.ErrInvalid)
	s.WaitEmpty()
}
