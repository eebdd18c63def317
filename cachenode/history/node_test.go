package history

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore"
)

func TestNodeHearsOfNewReplacedAndDeletedArchives(t *testing.T) {
	onEachStorage(t, func(t *testing.T, s site) {
		n := s.synced(Config{})
		s.store(jobFile("a", 1, entry{"/jobs/a/old", "1"}))
		s.awaitStatus(n, "/jobs/a/old", http.StatusOK)

		stop, stopped := make(chan struct{}), make(chan struct{})
		go func() {
			defer close(stopped)
			for assert.Equal(t, http.StatusOK, request(n, http.MethodGet, "/jobs/a/exceptions").Code, "during the replacement") {
				select {
				case <-stop:
					return
				case <-time.After(100 * time.Microsecond):
				}
			}
		}()
		s.store(jobFile("a", 2))
		s.awaitStatus(n, "/jobs/a/old", http.StatusNotFound)
		s.await("the old blob goes", func() bool { return len(s.storedIDs()) == 1 })
		close(stop)
		<-stopped
		require.Equal(t, `{"jobs":[{"jid":"a","end-time":2}]}`, s.get(n, "/jobs/overview"))

		require.NoError(t, Delete(t.Context(), s.Blobs, "a"))
		s.awaitStatus(n, "/jobs/a", http.StatusNotFound)
		require.Equal(t, `{"jobs":[]}`, s.get(n, "/jobs/overview"))
		s.await("the storage is empty", func() bool { return len(s.keys(n)) == 0 })
	})
}

func TestRestartCatchesUpAndFetchesNothingTwice(t *testing.T) {
	onEachStorage(t, func(t *testing.T, s site) {
		const bulk = 200_000
		cfg := Config{Dir: t.TempDir()}
		s.store(jobFile("kept", 1, entry{"/jobs/kept/bulk", `"` + strings.Repeat("x", bulk) + `"`}))
		s.store(jobFile("deleted", 2))
		first, nc := s.open(cfg)
		require.NoError(t, first.Sync(t.Context()))
		require.Greater(t, nc.Stats().InBytes, uint64(bulk))
		require.NoError(t, first.Close())

		require.NoError(t, Delete(t.Context(), s.Blobs, "deleted"))
		s.store(jobFile("new", 3))
		s.StopServer()
		n, nc := s.open(cfg)
		require.Len(t, s.get(n, "/jobs/kept/bulk"), bulk+2, "with no BlobServer")
		require.ErrorIs(t, n.Sync(t.Context()), objectstore.ErrNoServer)
		s.get(n, "/jobs/deleted")

		s.StartServer()
		s.awaitStatus(n, "/jobs/new", http.StatusOK)
		s.awaitStatus(n, "/jobs/deleted", http.StatusNotFound)
		require.Less(t, nc.Stats().InBytes, uint64(bulk/4))
	})
}

// dyingStorage fails every write from the nth on, as if the process had died.
type dyingStorage struct {
	backend
	writes int
}

func (d *dyingStorage) write(do func() error) error {
	if d.writes--; d.writes < 0 {
		return errors.New("dead")
	}
	return do()
}

func (d *dyingStorage) Put(key string, value []byte) error {
	return d.write(func() error { return d.backend.Put(key, value) })
}

func (d *dyingStorage) Delete(key string) error {
	return d.write(func() error { return d.backend.Delete(key) })
}

func (d *dyingStorage) DeletePrefix(prefix string) error {
	return d.write(func() error { return d.backend.DeletePrefix(prefix) })
}

func TestArchiveAppearsWholeOrNotAtAll(t *testing.T) {
	onEachStorage(t, func(t *testing.T, s site) {
		var versions [2]Archive
		var stored [2][]byte
		for i := range versions {
			versions[i] = s.store(jobFile("a", int64(i+1)))
			var err error
			stored[i], err = s.Blobs.Get(t.Context(), versions[i].Key)
			require.NoError(t, err)
		}
		storage, err := backends()[s.storage](t.TempDir(), slog.New(slog.DiscardHandler))
		require.NoError(t, err)
		defer storage.Close()
		sub := versions[0].subject()

		// Die at each write of adding, replacing and deleting an archive.
		for writes, died := 0, true; died; writes++ {
			dying, err := openCatalog(&dyingStorage{storage, writes})
			require.NoError(t, err)
			died = dying.add(versions[0], bytes.NewReader(stored[0])) != nil ||
				dying.add(versions[1], bytes.NewReader(stored[1])) != nil ||
				dying.replace(sub, nil) != nil

			restarted, err := openCatalog(storage)
			require.NoError(t, err)
			if v := restarted.unpacked(sub); v != nil {
				document, _, err := restarted.document(sub, "")
				require.NoError(t, err, "after %d writes", writes)
				require.Equal(t, v.Overview, string(document))
				require.NoError(t, restarted.replace(sub, nil))
			}
			require.Empty(t, append(scan(t, storage, documentsPrefix), scan(t, storage, recordsPrefix)...), "after %d writes", writes)
		}

		// A blob whose digest fails does so after its last document.
		catalog, err := openCatalog(storage)
		require.NoError(t, err)
		err = catalog.add(versions[0], io.MultiReader(bytes.NewReader(stored[0]), iotest.ErrReader(objectstore.ErrCorrupt)))
		require.ErrorIs(t, err, objectstore.ErrCorrupt)
		require.Nil(t, catalog.unpacked(sub))
		require.Empty(t, scan(t, storage, documentsPrefix))
	})
}

func TestLostDocumentsAreFetchedAgain(t *testing.T) {
	onEachStorage(t, func(t *testing.T, s site) {
		cfg := Config{Dir: t.TempDir()}
		a := s.store(jobFile("a", 1))
		n := s.synced(cfg)
		require.NoError(t, n.catalog.storage.Put(documentKey(n.catalog.unpacked(a.subject()).prefix(), "/exceptions"), nil))
		require.NoError(t, n.Close())

		n = s.synced(cfg)
		require.Equal(t, http.StatusServiceUnavailable, request(n, http.MethodGet, "/jobs/a/exceptions").Code)
		s.awaitStatus(n, "/jobs/a/exceptions", http.StatusOK)
		require.Equal(t, `{"of":"a"}`, s.get(n, "/jobs/a/exceptions"))
	})
}

func TestChangingTheStorageRebuildsAndSparesOtherFiles(t *testing.T) {
	s := newSite(t)
	cfg := Config{Dir: t.TempDir()}
	writeFiles(t, cfg.Dir, map[string]string{"file/notes": "mine"})
	s.store(jobFile("a", 1))
	n := s.synced(cfg)
	_, err := Open(s.Blobs, cfg)
	require.ErrorContains(t, err, "in use by process")
	require.NoError(t, n.Close())

	s.storage = Pebble
	s.get(s.synced(cfg), "/jobs/a")
	require.NoDirExists(t, filepath.Join(cfg.Dir, folderName, string(File)))
	require.FileExists(t, filepath.Join(cfg.Dir, "file", "notes"))
}

func TestDeletingAnApplicationDeletesItsJobs(t *testing.T) {
	s := newSite(t)
	apps := map[string]Archive{}
	for _, id := range []string{"by-id", "by-key", "replaced"} {
		apps[id] = s.store(applicationFile(id, 2))
		s.store(jobFile("job-"+id, 1), InApplication(id))
	}
	s.store(jobFile("early", 1), InApplication("not-yet-ended"))
	n := s.synced(Config{})

	s.store(applicationFile("replaced", 3))
	require.NoError(t, Delete(t.Context(), s.Blobs, "by-id"))
	require.NoError(t, s.Blobs.Delete(t.Context(), apps["by-key"].Key, objectstore.Force()))
	s.awaitStatus(n, "/jobs/job-by-key", http.StatusNotFound)
	require.NoError(t, n.Sync(t.Context()))
	require.Equal(t, []string{"replaced", "early", "job-replaced"}, s.storedIDs())
	require.Len(t, n.catalog.archives(), 3)
}

// A listing comes in pages. If another node replaces an application meanwhile,
// it can pass the new key too early and the old one too late.
func TestListingThatMissesAReplacedApplicationSparesItsJobs(t *testing.T) {
	s := newSite(t)
	old, job := s.store(applicationFile("app", 2)), s.store(jobFile("job", 1), InApplication("app"))
	m := newMirror(s.Blobs, &catalog{}, Config{Logger: slog.New(slog.DiscardHandler)})
	m.remember(old)
	m.remember(job)
	s.store(applicationFile("app", 3))
	require.NoError(t, deleteArchive(t.Context(), s.Blobs, old))

	m.noteDeletions([]objectstore.Event{{Type: objectstore.Deleted, Key: old.Key, Label: old.label()}})
	_, err := m.deleteOrphans(t.Context(), []Archive{job}, false)
	require.NoError(t, err)
	require.Equal(t, []string{"app", "job"}, s.storedIDs())
}

func TestApplicationThatIsMerelyMissingKeepsItsJobs(t *testing.T) {
	s, cfg := newSite(t), Config{Dir: t.TempDir()}
	app := s.store(applicationFile("app", 2))
	s.store(jobFile("job", 1), InApplication("app"))
	require.NoError(t, s.synced(cfg).Close())
	// To a node that hears no event, this looks like a record that the ledger lost.
	require.NoError(t, deleteArchive(t.Context(), s.Blobs, app))

	s.get(s.synced(cfg), "/jobs/job")
	require.Equal(t, []string{"job"}, s.storedIDs())
	require.NoError(t, Delete(t.Context(), s.Blobs, "app"))
	s.WaitEmpty()
}

// A node with a retention deletes such an archive while its put is still going on.
func TestArchiveThatIsTooOldAlreadyIsImportedAndDeleted(t *testing.T) {
	s := newSite(t)
	s.synced(Config{MaxAge: time.Hour})
	for i := range 20 {
		id := fmt.Sprint("j", i)
		a := s.store(jobFile(id, 1, entry{"/jobs/" + id + "/bulk", `"` + strings.Repeat("x", 20_000) + `"`}))
		require.Equal(t, id, a.ID)
		require.Equal(t, archiveJob, a.Key.Job())
		require.Greater(t, a.Size, int64(20_000))
	}
	s.WaitEmpty()
}

func TestRetentionRules(t *testing.T) {
	at := func(minute int64) time.Time { return time.Unix(minute*60, 0) }
	archives := []Archive{
		{Type: Application, ID: "app", End: at(20)},
		{Type: Job, ID: "member", Application: "app", End: at(1)},
		{Type: Job, ID: "old", End: at(10)},
		{Type: Job, ID: "new", End: at(30)},
	}
	for _, c := range []struct {
		rule retention
		gone []string
		next time.Time
	}{
		{retention{count: 3}, nil, time.Time{}},
		{retention{count: 2}, []string{"old"}, time.Time{}},
		{retention{count: 1}, []string{"member", "old", "app"}, time.Time{}},
		{retention{age: 30 * time.Minute}, []string{"old"}, at(50)},
		{retention{count: 1, age: time.Hour}, []string{"member", "old", "app"}, at(90)},
	} {
		gone, next := c.rule.expired(archives, at(40))
		var ids []string
		for _, a := range gone {
			ids = append(ids, a.ID)
		}
		require.Equal(t, c.gone, ids, "%+v", c.rule)
		require.Equal(t, c.next, next, "%+v", c.rule)
	}
}

func TestRetentionDeletesFromNodeAndStore(t *testing.T) {
	onEachStorage(t, func(t *testing.T, s site) {
		for _, end := range []int64{3, 1, 2} {
			s.store(jobFile(fmt.Sprint("j", end), end))
		}
		n := s.synced(Config{MaxArchives: 2})
		require.Equal(t, []string{"j3", "j2"}, s.storedIDs())
		s.store(jobFile("recent", time.Now().UnixMilli()))
		s.awaitStatus(n, "/jobs/j2", http.StatusNotFound)
		require.Equal(t, []string{"recent", "j3"}, s.storedIDs())

		s.synced(Config{MaxAge: time.Second})
		s.await("the other node's storage is empty", func() bool { return len(s.keys(n)) == 0 })
		s.WaitEmpty()
	})
}

func TestUnreadableBlobsAreReportedAndLeftAlone(t *testing.T) {
	s := newSite(t)
	good := s.store(jobFile("a", 1))
	stored, err := s.Blobs.Get(t.Context(), good.Key)
	require.NoError(t, err)
	var keys []objectstore.Key
	for label, data := range map[string]string{
		"v=2 type=job id=future end=1": "a later format",
		"holiday.jpg":                  "no archive",
		"v=1 type=job id=a end=1":      "a bad replacement",
		"v=1 type=job id=b end=1":      strings.Replace(string(stored), `\"of\"`, `\"posing as b\"`, 1),
	} {
		info, err := s.Blobs.PutBytes(t.Context(), archiveJob, []byte(data), objectstore.WithLabel(label))
		require.NoError(t, err)
		keys = append(keys, info.Key)
	}
	n, _ := s.open(Config{MaxArchives: 2})
	err = n.Sync(t.Context())
	require.ErrorIs(t, err, bus.ErrVersion)
	for _, key := range keys {
		require.ErrorContains(t, err, key.String())
		_, err := s.Blobs.Stat(t.Context(), key)
		require.NoError(t, err)
	}
	require.Equal(t, `{"jobs":[{"jid":"a","end-time":1}]}`, s.get(n, "/jobs/overview"))
	require.Equal(t, `{"of":"a"}`, s.get(n, "/jobs/a/exceptions"))
}

func TestFormatsOfVersion1Open(t *testing.T) {
	onEachStorage(t, func(t *testing.T, s site) {
		dir := t.TempDir()
		require.NoError(t, os.CopyFS(dir, os.DirFS("testdata/v1/"+string(s.storage))))
		s.StopServer()
		n, _ := s.open(Config{Dir: dir})
		require.Equal(t, `{"jobs":[{"jid":"a","end-time":1}]}`, s.get(n, "/jobs/overview"))
		require.Equal(t, `{"of":"a"}`, s.get(n, "/jobs/a/exceptions"))
		require.NoError(t, n.Close())
		s.StartServer()

		blob, err := os.ReadFile("testdata/v1/archive.json")
		require.NoError(t, err)
		_, err = s.Blobs.PutBytes(t.Context(), "blobbus.history", blob, objectstore.WithLabel("v=1 type=job id=a end=1 app=app"))
		require.NoError(t, err)
		require.Equal(t, `{"of":"a"}`, s.get(s.synced(Config{}), "/jobs/a/exceptions"))
		require.NoError(t, Delete(t.Context(), s.Blobs, "app"))

		writeFiles(t, dir, map[string]string{folderName + "/format.json": `{"version":2}`})
		for storage := range backends() {
			_, err = Open(s.Blobs, Config{Dir: dir, Storage: storage})
			require.ErrorIs(t, err, bus.ErrVersion)
		}
		require.DirExists(t, filepath.Join(dir, folderName, string(s.storage)))
	})
}
