package history

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore"
)

// List returns the stored archives, those that ended last first. It leaves out
// those of a newer release.
func List(ctx context.Context, blobs *objectstore.Client) ([]Archive, error) {
	archives, _, err := list(ctx, blobs)
	slices.SortFunc(archives, func(a, b Archive) int {
		return cmp.Or(b.End.Compare(a.End), cmp.Compare(a.ID, b.ID))
	})
	return archives, err
}

// list also returns why it left blobs out.
func list(ctx context.Context, blobs *objectstore.Client) (archives []Archive, skipped map[objectstore.Key]error, err error) {
	skipped = map[objectstore.Key]error{}
	for info, err := range blobs.List(ctx, objectstore.InJob(archiveJob)) {
		if err != nil {
			return nil, nil, err
		}
		if a, err := describe(info); err != nil {
			skipped[info.Key] = err
		} else {
			archives = append(archives, a)
		}
	}
	return archives, skipped, nil
}

// Delete removes the archives of a job, or of an application and its jobs, from
// the store and so from every node. It fails with [objectstore.ErrNotFound] if
// there are none.
func Delete(ctx context.Context, blobs *objectstore.Client, id string) error {
	archives, _, err := list(ctx, blobs)
	if err != nil {
		return err
	}
	archives = slices.DeleteFunc(archives, func(a Archive) bool {
		return id == "" || (a.ID != id && a.Application != id)
	})
	if len(archives) == 0 {
		return bus.Errorf(&bus.Error{Code: "not_found"}, `no archive has the id %q: "blobbus history ls" lists them`, id)
	}
	// Jobs first, so that an interrupted call leaves none without its application.
	slices.SortFunc(archives, func(a, b Archive) int { return cmp.Compare(b.Type, a.Type) })
	for _, a := range archives {
		if err := deleteArchive(ctx, blobs, a); err != nil {
			return err
		}
	}
	return nil
}

// deleteArchive deletes the upload that a describes. It spares the same bytes if
// they have been imported anew since, which the caller's decision did not cover.
func deleteArchive(ctx context.Context, blobs *objectstore.Client, a Archive) error {
	sameUpload := func(info objectstore.Info) bool { return info.Created.Equal(a.Created) }
	if err := blobs.DeleteIf(ctx, a.Key, sameUpload, objectstore.Force()); !errors.Is(err, objectstore.ErrNotFound) {
		return err
	}
	return nil
}
