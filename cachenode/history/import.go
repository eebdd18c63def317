package history

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"unicode/utf8"

	"github.com/blobbus/blobbus/objectstore"
)

// Option changes how an archive is stored.
type Option func(*options)

type options struct {
	application string
}

// InApplication makes a job's archive part of an application, with which it is
// kept and deleted.
func InApplication(id string) Option {
	return func(o *options) { o.application = id }
}

// Import checks a file in Flink's archive format and stores it durably. It may
// be gzipped. Of the archives of one job or application, the one imported last
// replaces the others. Importing that one again changes nothing.
//
// What is not an archive, or is over 1 GiB unpacked, is refused with
// [objectstore.ErrInvalid] and nothing is stored.
func Import(ctx context.Context, blobs *objectstore.Client, r io.Reader, opts ...Option) (Archive, error) {
	return (&importer{blobs: blobs}).read(ctx, r, opts...)
}

// Put stores an archive made of documents by path, each encoded by
// [json.Marshal]. A job's archive needs "/jobs/overview", which lists the job
// alone as {"jobs":[{"jid":id}]}, and its other paths lie under /jobs/<id>. An
// application's has "applications" and "id" in their place.
func Put(ctx context.Context, blobs *objectstore.Client, documents map[string]any, opts ...Option) (Archive, error) {
	return (&importer{blobs: blobs}).store(ctx, opts, func(each visit) error {
		for _, path := range slices.Sorted(maps.Keys(documents)) {
			document, err := json.Marshal(documents[path])
			if err != nil {
				return invalid("document %q: %v", path, err)
			}
			if !utf8.Valid(document) {
				return invalid("document %q is not UTF-8 text", path)
			}
			if err := each(path, document); err != nil {
				return err
			}
		}
		return nil
	})
}

// An importer stores a batch of archives, and lists the store at most once to
// do so.
type importer struct {
	blobs  *objectstore.Client
	latest map[subject]Archive // nil until the listing is needed
}

func (im *importer) read(ctx context.Context, r io.Reader, opts ...Option) (Archive, error) {
	return im.store(ctx, opts, func(each visit) error { return readArchive(r, defaultLimits(), each) })
}

// store checks the documents and puts their stored form. It goes through a
// temporary file because the label is known only at the end.
func (im *importer) store(ctx context.Context, opts []Option, documents func(visit) error) (Archive, error) {
	var o options
	for _, opt := range opts {
		opt(&o)
	}
	if o.application != "" {
		if err := checkID(o.application); err != nil {
			return Archive{}, fmt.Errorf("application: %w", err)
		}
	}
	spool, err := os.CreateTemp("", "blobbus-archive-")
	if err != nil {
		return Archive{}, err
	}
	// Remove the file now, so that even a kill leaves nothing behind. Windows
	// refuses while it is open.
	if os.Remove(spool.Name()) != nil {
		defer os.Remove(spool.Name())
	}
	defer spool.Close()

	limit, digest := defaultLimits(), sha256.New()
	found, out := contents{limit: limit.documents}, newStoredWriter(io.MultiWriter(spool, digest), limit)
	err = documents(func(path string, document []byte) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		if _, _, err := found.add(path, document); err != nil {
			return err
		}
		return out.add(path, document)
	})
	if err == nil {
		err = found.finish()
	}
	if err != nil {
		return Archive{}, err
	}
	a := Archive{Type: found.subject.typ, ID: found.subject.id, End: found.end}
	if a.Type == Job {
		a.Application = o.application
	}
	if err := out.finish(a.Application); err != nil {
		return Archive{}, err
	}
	if a.Key, err = objectstore.ParseKey(fmt.Sprintf("%s/%s-%x", archiveJob, objectstore.Artifact, digest.Sum(nil))); err != nil {
		return Archive{}, err
	}
	if err := im.deleteIfReplaced(ctx, a); err != nil {
		return Archive{}, err
	}
	if _, err := spool.Seek(0, io.SeekStart); err != nil {
		return Archive{}, err
	}
	info, err := im.blobs.Put(ctx, archiveJob, spool, objectstore.WithHold(archiveHold), objectstore.WithLabel(a.label()))
	if err != nil {
		return Archive{}, err
	}
	a, err = describe(info)
	im.note(a)
	return a, err
}

// deleteIfReplaced deletes an earlier import of a's bytes, if another archive has
// replaced it since. Otherwise the put would be deduplicated and keep the earlier
// import's time, and nodes would serve the other archive and delete this one.
func (im *importer) deleteIfReplaced(ctx context.Context, a Archive) error {
	earlier, err := im.blobs.Stat(ctx, a.Key)
	if errors.Is(err, objectstore.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	if im.latest == nil {
		archives, _, err := list(ctx, im.blobs)
		if err != nil {
			return err
		}
		im.latest = map[subject]Archive{}
		for _, listed := range archives {
			im.note(listed)
		}
	}
	a.Created = earlier.Created
	if latest, ok := im.latest[a.subject()]; !ok || newestFirst(a, latest) <= 0 {
		return nil
	}
	return deleteArchive(ctx, im.blobs, a)
}

// note keeps the listing, if there is one, up to date with a stored archive.
func (im *importer) note(a Archive) {
	if latest, ok := im.latest[a.subject()]; im.latest != nil && (!ok || newestFirst(a, latest) < 0) {
		im.latest[a.subject()] = a
	}
}
