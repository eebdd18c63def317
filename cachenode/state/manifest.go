package state

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore"
)

const (
	// positionRoom is the part of a manifest's 32 KiB that positions share.
	positionRoom = 16 << 10
	maxAttempts  = 10 // of one compare-and-set
)

// The manifest says which worker owns a state and which checkpoints it has.
// Each checkpoint's blobs are held by a lease of its own, which lasts while the
// manifest lists it. One write thus commits a checkpoint and releases the
// oldest, and a checkpoint that never gets that far lapses with its lease.
type manifest struct {
	Format      int          `msgpack:"format"`
	Worker      string       `msgpack:"worker"`
	Checkpoints []checkpoint `msgpack:"checkpoints"` // oldest first

	version uint64 // for compare-and-set
}

type checkpoint struct {
	Checkpoint `msgpack:",inline"`
	Index      string `msgpack:"index"` // the key of a blob
	Lease      string `msgpack:"lease"`
}

// find returns the checkpoint with that ID, or for zero the latest, if any.
func (m manifest) find(id uint64) (checkpoint, bool) {
	for _, c := range slices.Backward(m.Checkpoints) {
		if id == 0 || c.ID == id {
			return c, true
		}
	}
	return checkpoint{}, false
}

func (m manifest) ids() []uint64 {
	ids := make([]uint64, len(m.Checkpoints))
	for i, c := range m.Checkpoints {
		ids[i] = c.ID
	}
	return ids
}

// with numbers c and adds it, keeping the last keep checkpoints.
func (m manifest) with(c checkpoint, keep int) manifest {
	latest, _ := m.find(0)
	c.ID = latest.ID + 1
	all := append(slices.Clip(m.Checkpoints), c)
	m.Checkpoints = all[max(0, len(all)-keep):]
	return m
}

// decodeVersioned reads the format by itself first, since a newer one may have
// changed any other field.
func decodeVersioned(data []byte, what string, v any) error {
	var header struct {
		Format int `msgpack:"format"`
	}
	err := bus.Unmarshal(data, &header)
	switch {
	case err == nil && header.Format > formatVersion:
		return errNewer(what, header.Format)
	case err == nil && header.Format != formatVersion:
		err = errors.New("it names no format")
	case err == nil:
		err = bus.Unmarshal(data, v)
	}
	if err != nil {
		return invalidf("%s was not written by a state store (%v): choose another job or name", what, err)
	}
	return nil
}

// A remote is one worker's view of a state's manifest.
type remote struct {
	blobs     *objectstore.Client
	job, name string
	worker    string
}

func newRemote(blobs *objectstore.Client, job, name string) remote {
	return remote{blobs: blobs, job: cmp.Or(job, objectstore.DefaultJob), name: cmp.Or(name, "default"), worker: rand.Text()}
}

func (r remote) String() string { return fmt.Sprintf("state %q of job %q", r.name, r.job) }

func (r remote) manifestName() string { return "state/" + r.name }

func (r remote) read(ctx context.Context) (manifest, error) {
	stored, err := r.blobs.Manifest(ctx, r.job, r.manifestName())
	if err != nil {
		return manifest{}, fmt.Errorf("read the manifest of %v: %w", r, err)
	}
	m := manifest{version: stored.Version}
	if stored.Version != 0 {
		err = decodeVersioned(stored.Value, "the manifest of "+r.String(), &m)
	}
	return m, err
}

// update applies change to the manifest by compare-and-set. After a conflict it
// reads the manifest again, and change returns nil if its write is already there,
// as it is when only the reply was lost.
func (r remote) update(ctx context.Context, change func(manifest) (next *manifest, err error)) (manifest, error) {
	for range maxAttempts {
		m, err := r.read(ctx)
		if err != nil {
			return m, err
		}
		next, err := change(m)
		if err != nil || next == nil {
			return m, err
		}
		switch err := r.write(ctx, *next); {
		case err == nil:
			return *next, nil
		case !errors.Is(err, objectstore.ErrConflict):
			return m, fmt.Errorf("write the manifest of %v: %w", r, err)
		}
	}
	return manifest{}, fmt.Errorf("other workers keep changing the manifest of %v, so stop them or give each a name of its own: %w", r, objectstore.ErrConflict)
}

func (r remote) write(ctx context.Context, m manifest) (err error) {
	m.Format = formatVersion
	stored := objectstore.Manifest{Version: m.version}
	if stored.Value, err = bus.Marshal(m); err != nil {
		return err
	}
	for _, c := range m.Checkpoints {
		stored.Leases = append(stored.Leases, c.Lease)
	}
	_, err = r.blobs.SetManifest(ctx, r.job, r.manifestName(), stored)
	return err
}

// takeOver makes this worker the owner, unless it asks for a checkpoint that is
// not there. The checkpoints in the result stay until this worker drops them or
// is replaced in its turn.
func (r remote) takeOver(ctx context.Context, from uint64) (manifest, error) {
	return r.update(ctx, func(m manifest) (*manifest, error) {
		if _, found := m.find(from); !found && from != 0 {
			return nil, fmt.Errorf("%v has no checkpoint %d, only %v: %w", r, from, m.ids(), objectstore.ErrNotFound)
		}
		if m.Worker == r.worker {
			return nil, nil
		}
		m.Worker = r.worker
		return &m, nil
	})
}

func (r remote) checkOwner(m manifest) error {
	switch {
	case m.version == 0:
		return fmt.Errorf("%w: %v was deleted when the job finished, so stop this worker", ErrReplaced, r)
	case m.Worker != r.worker:
		return fmt.Errorf("%w: another has opened %v, so stop this one", ErrReplaced, r)
	}
	return nil
}

// commit adds c to the manifest and returns it with its ID.
func (r remote) commit(ctx context.Context, c checkpoint, keep int) (Checkpoint, error) {
	place := func(m manifest) int {
		return slices.IndexFunc(m.Checkpoints, func(listed checkpoint) bool { return listed.Lease == c.Lease })
	}
	m, err := r.update(ctx, func(m manifest) (*manifest, error) {
		if place(m) >= 0 {
			return nil, nil
		}
		next := m.with(c, keep)
		return &next, r.checkOwner(m)
	})
	if err != nil {
		return Checkpoint{}, err
	}
	return m.Checkpoints[place(m)].Checkpoint, nil
}
