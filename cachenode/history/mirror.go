package history

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/blobbus/blobbus/objectstore"
)

// concurrentLoads is how many archives are unpacked at once.
const concurrentLoads = 4

// mirror makes the catalog match the store. One goroutine calls its methods.
type mirror struct {
	blobs     *objectstore.Client
	catalog   *catalog
	retention retention
	log       *slog.Logger

	listed     bool // the store has been listed, so stored is complete
	stored     map[objectstore.Key]Archive
	versions   map[subject][]Archive // the same archives by subject, the newest first
	outdated   map[subject]bool      // where the catalog may differ from stored
	deleted    map[subject]bool      // applications with a deletion announced since the last listing
	nextExpiry time.Time

	mu      sync.Mutex                // guards refused while archives load
	refused map[objectstore.Key]error // blobs that trying again cannot load
}

func newMirror(blobs *objectstore.Client, c *catalog, cfg Config) *mirror {
	m := &mirror{
		blobs: blobs, catalog: c, retention: retention{cfg.MaxArchives, cfg.MaxAge}, log: cfg.Logger,
		stored:   map[objectstore.Key]Archive{},
		versions: map[subject][]Archive{},
		outdated: map[subject]bool{},
		deleted:  map[subject]bool{},
		refused:  map[objectstore.Key]error{},
	}
	for _, a := range c.archives() {
		m.remember(a)
	}
	return m
}

func (m *mirror) remember(a Archive) {
	if known, ok := m.stored[a.Key]; ok && known.same(a) {
		return
	}
	m.forget(a.Key)
	sub := a.subject()
	m.stored[a.Key], m.outdated[sub] = a, true
	m.versions[sub] = append(m.versions[sub], a)
	slices.SortFunc(m.versions[sub], newestFirst)
}

func (m *mirror) forget(key objectstore.Key) {
	delete(m.refused, key)
	a, ok := m.stored[key]
	if !ok {
		return
	}
	sub := a.subject()
	delete(m.stored, key)
	m.outdated[sub] = true
	m.versions[sub] = slices.DeleteFunc(m.versions[sub], func(a Archive) bool { return a.Key == key })
	if len(m.versions[sub]) == 0 {
		delete(m.versions, sub)
	}
}

// refuse notes that a blob cannot be loaded, and logs that the first time.
func (m *mirror) refuse(key objectstore.Key, cause error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.refused[key] == nil {
		m.log.Error("archive refused", "key", key, "error", cause)
	}
	m.refused[key] = cause
}

func (m *mirror) refusals() error {
	return errors.Join(slices.Collect(maps.Values(m.refused))...)
}

// noteDeletions remembers the applications whose archives the events say were deleted.
func (m *mirror) noteDeletions(events []objectstore.Event) {
	for _, e := range events {
		a, err := describe(objectstore.Info{Key: e.Key, Label: e.Label})
		if err == nil && e.Type == objectstore.Deleted && a.Type == Application {
			m.deleted[a.subject()] = true
		}
	}
}

// check asks the store about the blobs that events named.
func (m *mirror) check(ctx context.Context, events []objectstore.Event) error {
	m.noteDeletions(events)
	// Only a listing tells an application's deletion from its replacement.
	if !m.listed || len(m.deleted) > 0 {
		return m.reconcile(ctx)
	}
	for _, e := range events {
		key := e.Key
		info, err := m.blobs.Stat(ctx, key)
		switch {
		case errors.Is(err, objectstore.ErrNotFound):
			m.forget(key)
		case err != nil:
			return err
		default:
			if a, err := describe(info); err != nil {
				m.refuse(key, err)
			} else {
				m.remember(a)
			}
		}
	}
	return m.update(ctx)
}

// reconcile lists the store and makes the catalog match it.
func (m *mirror) reconcile(ctx context.Context) error {
	archives, skipped, err := list(ctx, m.blobs)
	if err != nil {
		return err
	}
	if archives, err = m.deleteOrphans(ctx, archives, len(skipped) > 0); err != nil {
		return err
	}
	present := make(map[objectstore.Key]bool, len(archives))
	for _, a := range archives {
		present[a.Key] = true
		m.remember(a)
	}
	for key := range m.stored {
		if !present[key] {
			m.forget(key)
		}
	}
	maps.DeleteFunc(m.refused, func(key objectstore.Key, _ error) bool { return !present[key] && skipped[key] == nil })
	for key, cause := range skipped {
		m.refuse(key, cause)
	}
	m.listed = true
	clear(m.deleted)
	return m.update(ctx)
}

// deleteOrphans deletes the jobs of applications that have been deleted, and
// returns the other archives. It does nothing if some blobs could not be read,
// since one may be the application in a newer format.
func (m *mirror) deleteOrphans(ctx context.Context, archives []Archive, unsure bool) ([]Archive, error) {
	suspects := m.orphans(archives)
	if unsure || len(suspects) == 0 {
		return archives, nil
	}
	// A listing can miss both archives of an application that is replaced
	// meanwhile. The next one begins after the new archive was stored.
	again, skipped, err := list(ctx, m.blobs)
	if err != nil || len(skipped) > 0 {
		return archives, err
	}
	orphans := m.orphans(again)
	var rest []Archive
	for _, a := range archives {
		if !suspects[a.Key] || !orphans[a.Key] {
			rest = append(rest, a)
		} else if err := m.delete(ctx, a, "its application was deleted"); err != nil {
			return nil, err
		}
	}
	return rest, nil
}

// orphans returns the listed jobs whose application was announced as deleted and
// is not listed. Its absence alone proves nothing, since a damaged ledger may have
// lost it. Jobs not seen before are spared, as they may start a new import.
func (m *mirror) orphans(archives []Archive) map[objectstore.Key]bool {
	present := map[subject]bool{}
	for _, a := range archives {
		present[a.subject()] = true
	}
	orphans := map[objectstore.Key]bool{}
	for _, a := range archives {
		if m.deleted[a.group()] && !present[a.group()] && m.stored[a.Key].same(a) {
			orphans[a.Key] = true
		}
	}
	return orphans
}

func (m *mirror) repair(ctx context.Context, d damage) error {
	sub := d.unpacked.Archive.subject()
	if m.catalog.unpacked(sub) != d.unpacked {
		return nil
	}
	m.log.Warn("fetching an archive again", "type", sub.typ, "id", sub.id, "error", d.cause)
	m.outdated[sub] = true
	return m.load(ctx, d.unpacked.Archive)
}

// update applies the retention and then brings each changed subject up to date.
// One that fails stays outdated and does not hold up the others.
func (m *mirror) update(ctx context.Context) error {
	failure := m.expire(ctx)
	subjects := slices.Collect(maps.Keys(m.outdated))
	errs := make([]error, len(subjects))
	var loads errgroup.Group
	loads.SetLimit(concurrentLoads)
	for i, sub := range subjects {
		loads.Go(func() error {
			errs[i] = m.serveNewest(ctx, sub)
			return nil
		})
	}
	_ = loads.Wait()
	for i, sub := range subjects {
		if errs[i] == nil {
			errs[i] = m.deleteReplaced(ctx, sub)
		}
		if errs[i] == nil {
			delete(m.outdated, sub)
		}
		failure = cmp.Or(failure, errs[i])
	}
	if len(m.outdated) == 0 {
		m.outdated = map[subject]bool{} // a map never shrinks, and walking it costs its size
	}
	return failure
}

func (m *mirror) expire(ctx context.Context) error {
	if m.retention == (retention{}) {
		return nil
	}
	var gone []Archive
	gone, m.nextExpiry = m.retention.expired(slices.Collect(maps.Values(m.stored)), time.Now())
	for _, a := range gone {
		if err := m.delete(ctx, a, "retention"); err != nil {
			return err
		}
	}
	return nil
}

// serveNewest puts the subject's newest readable archive in the catalog, or none.
func (m *mirror) serveNewest(ctx context.Context, sub subject) error {
	for _, a := range m.versions[sub] {
		if u := m.catalog.unpacked(sub); u != nil && u.Archive.Key == a.Key {
			return nil
		}
		m.mu.Lock()
		refused := m.refused[a.Key] != nil
		m.mu.Unlock()
		if refused {
			continue
		}
		switch err := m.load(ctx, a); {
		case errors.Is(err, objectstore.ErrInvalid):
			m.refuse(a.Key, err)
		case errors.Is(err, objectstore.ErrNotFound): // its event is on the way
		default:
			return err
		}
	}
	return m.catalog.replace(sub, nil)
}

func (m *mirror) load(ctx context.Context, a Archive) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	blob, err := m.blobs.Open(ctx, a.Key)
	if err == nil {
		defer blob.Close()
		err = m.catalog.add(a, blob)
	}
	if err != nil {
		return fmt.Errorf("archive of %s (%s): %w", a.subject(), a.Key, err)
	}
	m.log.Debug("archive loaded", "type", a.Type, "id", a.ID)
	return nil
}

// deleteReplaced deletes the archives that are older than the one being served.
func (m *mirror) deleteReplaced(ctx context.Context, sub subject) error {
	u := m.catalog.unpacked(sub)
	if u == nil {
		return nil
	}
	served := slices.IndexFunc(m.versions[sub], func(a Archive) bool { return a.Key == u.Archive.Key })
	for _, a := range slices.Clone(m.versions[sub][served+1:]) {
		if err := m.delete(ctx, a, "replaced"); err != nil {
			return err
		}
	}
	return nil
}

func (m *mirror) delete(ctx context.Context, a Archive, reason string) error {
	if err := deleteArchive(ctx, m.blobs, a); err != nil {
		return fmt.Errorf("delete the archive of %s: %w", a.subject(), err)
	}
	m.log.Info("archive deleted", "type", a.Type, "id", a.ID, "reason", reason)
	m.forget(a.Key)
	return nil
}
