package main

import (
	"bytes"
	"context"
	"fmt"

	"github.com/blobbus/blobbus/bus/embedded"
	"github.com/blobbus/blobbus/objectstore/server"
)

// measureSync sets a site that syncs every write beside one that does not.
func measureSync(ctx context.Context, size sizes) error {
	for _, nodes := range []int{1, 3} {
		if err := compareSync(ctx, size.rounds, nodes); err != nil {
			return err
		}
	}
	return nil
}

func compareSync(ctx context.Context, rounds, nodes int) error {
	sites := [2]*site{{}, {}}
	for i, s := range sites {
		defer s.Close()
		if err := s.StartNATS(nodes, embedded.Config{SyncAlways: i == 0}); err != nil {
			return err
		}
		if err := s.Serve(server.Config{}); err != nil {
			return err
		}
	}
	for _, blob := range []struct {
		title        string
		size, rounds int
	}{{"4 KiB", 4 << 10, 10 * rounds}, {"16 MiB", 16 << 20, rounds}} {
		medians, err := inTurns(blob.rounds, sites, func(s *site) (float64, error) {
			key, took, err := s.putNext(ctx, blob.size)
			if err != nil {
				return 0, err
			}
			got, err := s.Blobs.Get(ctx, key)
			if err == nil && !bytes.Equal(got, payload(s.stored-1, blob.size)) {
				err = fmt.Errorf("blob %s came back changed", key)
			}
			return took, err
		})
		if err != nil {
			return err
		}
		printRow(fmt.Sprintf("Syncing every write against not: durable put of %s on a %d-node site", blob.title, nodes), " ms", medians[0], medians[1])
	}
	return nil
}
