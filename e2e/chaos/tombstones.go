package main

import (
	"context"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/blobbus/blobbus/bus"
)

const ledgerPrefix = "$KV.blobbus_ledger."

func openLedger(ctx context.Context, nc *nats.Conn) (jetstream.Stream, error) {
	js, err := jetstream.New(nc)
	if err != nil {
		return nil, err
	}
	return js.Stream(ctx, ledgerStream)
}

// countBookkeeping counts the entries that an empty ledger may have: the
// housekeeper's lease, the note of damage, and the tombstones of leases and manifests.
func countBookkeeping(ctx context.Context, nc *nats.Conn) (n int64, err error) {
	ledger, err := openLedger(ctx, nc)
	if err != nil {
		return 0, err
	}
	info, err := ledger.Info(ctx, jetstream.WithSubjectFilter(">"))
	if err != nil {
		return 0, err
	}
	for subject := range info.State.Subjects {
		switch table, _, _ := strings.Cut(strings.TrimPrefix(subject, ledgerPrefix), "."); table {
		case "housekeeper", "damage":
			n++
		case "lease", "manifest":
			var entry struct {
				Value struct {
					Ended   bool `msgpack:"ended"`
					Deleted bool `msgpack:"deleted"`
				} `msgpack:"value"`
			}
			msg, err := ledger.GetLastMsgForSubject(ctx, subject)
			if err == nil && bus.Unmarshal(msg.Data, &entry) == nil && (entry.Value.Ended || entry.Value.Deleted) {
				n++
			}
		}
	}
	return n, nil
}
