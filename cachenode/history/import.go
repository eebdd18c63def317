package history

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"slices"
	"time"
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
// be gzipped. Importing it again changes nothing; importing another archive of
// the same job or application replaces it.
//
// What is not an archive, or is over 1 GiB unpacked, is refused with
// [objectstore.ErrInvalid] and nothing is stored.
func Import(ctx context.Context, blobs *objectstore.Client, r io.Reader, opts ...Option) (Archive, error) {
	return store(ctx, blobs, opts, func(each visit) error {
		return readArchive(r, defaultLimits(), each)
	})
}

// Put stores an archive made of documents by path, each encoded by
// [json.Marshal]. A job's archive needs "/jobs/overview", which lists the job
// alone as {"jobs":[{"jid":id}]}, and its other paths lie under /jobs/<id>. An
// application's has "applications" and "id" in their place.
func Put(ctx context.Context, blobs *objectstore.Client, documents map[string]any, opts ...Option) (Archive, error) {
	return store(ctx, blobs, opts, func(each visit) error {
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

// store checks the documents and puts their stored form. It goes through a
// temporary file because the label is known only at the end.
func store(ctx context.Context, blobs *objectstore.Client, opts []Option, documents func(visit) error) (Archive, error) {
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
	// Where an open file can lose its name, even a kill leaves nothing behind.
	if os.Remove(spool.Name()) != nil {
		defer os.Remove(spool.Name())
	}
	defer spool.Close()

	limit := defaultLimits()
	found, out := contents{limit: limit.documents}, newStoredWriter(spool, limit)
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
	info, err := putBlob(ctx, blobs, spool, a.label())
	if err != nil {
		return Archive{}, err
	}
	return describe(info)
}

// putBlob succeeds even if the blob is deleted while the put waits for its HA
// copy, as one that is too old for a node's retention usually is.
func putBlob(ctx context.Context, blobs *objectstore.Client, spool *os.File, label string) (info objectstore.Info, err error) {
	for range 3 {
		if _, err := spool.Seek(0, io.SeekStart); err != nil {
			return info, err
		}
		info, err = blobs.Put(ctx, archiveJob, spool, objectstore.WithHold(archiveHold), objectstore.WithLabel(label))
		// A deletion in the middle of the commit looks like an upload that was swept.
		if !errors.Is(err, objectstore.ErrExpired) {
			break
		}
	}
	if !errors.Is(err, objectstore.ErrNotFound) {
		return info, err
	}
	hash := sha256.New()
	info = objectstore.Info{Label: label, Created: time.Now().UTC()}
	if info.Size, err = io.Copy(hash, io.NewSectionReader(spool, 0, math.MaxInt64)); err == nil {
		info.Key, err = objectstore.ParseKey(fmt.Sprintf("%s/%s-%x", archiveJob, objectstore.Artifact, hash.Sum(nil)))
	}
	return info, err
}
