package main

import (
	"context"
	"fmt"

	"github.com/blobbus/blobbus/objectstore"
)

// checkpointJob has every worker's manifest. The checker finishes it.
const checkpointJob = "checkpoints"

// checkpoints is the state of one worker's checkpoints. After a failure, the worker
// leaves its manifest as it is, and makes another attempt under another name.
type checkpoints struct {
	attempt  int
	manifest objectstore.Manifest
	table    claim // what the manifest keeps
}

// checkpoint does as keyed state does. It puts a table under a lease, and lists that
// lease in a manifest. Nobody renews the lease, so the manifest alone keeps the table.
func (w *worker) checkpoint(ctx context.Context) error {
	last := w.state.table
	if last.Leased {
		if err := w.get(ctx, last); err != nil {
			w.state = checkpoints{attempt: w.state.attempt + 1} // The table is left for the checker.
			return err
		}
	}
	lease, err := w.blobs.NewLease(ctx, shortTTL)
	if err != nil {
		return err
	}
	next := claim{Hold: "table-" + lease.ID(), Content: w.fresh(), Durable: true, Leased: true}
	info, err := w.blobs.PutBytes(ctx, checkpointJob, next.Content.bytes(), objectstore.WithHold(next.Hold), objectstore.WithLease(lease))
	if next.Key = info.Key; err != nil {
		return err
	}
	swap := func() (err error) {
		name := fmt.Sprint(w.name, ".", w.state.attempt)
		w.state.manifest, err = w.blobs.SetManifest(ctx, checkpointJob, name, objectstore.Manifest{Version: w.state.manifest.Version, Leases: []string{lease.ID()}})
		return err
	}
	if last.Leased {
		err = w.drop(last, swap)
	} else {
		err = swap()
	}
	if err != nil {
		w.state = checkpoints{attempt: w.state.attempt + 1} // It is not known which table the manifest keeps.
		return err
	}
	say(note{What: noteHeld, Claim: next})
	w.state.table = next
	return nil
}
