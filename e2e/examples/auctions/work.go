package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/cachenode/state"
	"github.com/blobbus/blobbus/e2e/examples/auctions/nexmark"
	"github.com/blobbus/blobbus/objectstore"
)

// work applies the stream to the query from its last checkpoint to its end.
func work(ctx context.Context, nc *nats.Conn, dir string, every uint64) (_ map[int]nexmark.Total, err error) {
	blobs, err := objectstore.New(nc)
	if err != nil {
		return nil, err
	}
	store, err := state.Open(ctx, blobs, state.Config{Dir: dir, Job: "auctions"})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, store.Close()) }()
	query, err := nexmark.NewQuery(store)
	if err != nil {
		return nil, err
	}

	applied := store.Position()[streamName]
	fmt.Fprintf(os.Stderr, "starting after event %d\n", applied)
	messages, err := readAfter(ctx, nc, applied)
	if err != nil {
		return nil, err
	}
	defer messages.Stop()
	for {
		msg, err := messages.Next(jetstream.NextContext(ctx))
		if err != nil {
			return nil, err
		}
		if msg.Subject() == endSubject {
			return query.Totals()
		}
		if applied, err = apply(query, msg); err != nil {
			return nil, err
		}
		if applied%every == 0 {
			c, err := store.Checkpoint(ctx, state.Position{streamName: applied})
			if err != nil {
				return nil, err
			}
			fmt.Fprintf(os.Stderr, "checkpoint %d after event %d: sent %d of %d bytes\n", c.ID, applied, c.Sent, c.Size)
		}
	}
}

// readAfter needs no durable consumer and no acknowledgements: the checkpoint
// is the one record of how far the worker has come.
func readAfter(ctx context.Context, nc *nats.Conn, applied uint64) (jetstream.MessagesContext, error) {
	js, err := jetstream.New(nc)
	if err != nil {
		return nil, err
	}
	stream, err := js.Stream(ctx, streamName)
	if err != nil {
		return nil, fmt.Errorf(`open the stream %s (has "auctions feed" run?): %w`, streamName, err)
	}
	if s := stream.CachedInfo().State; s.FirstSeq > applied+1 || s.LastSeq < applied {
		return nil, fmt.Errorf(`the stream %s holds events %d to %d, and the checkpoint ends at %d: to start over, feed a new stream and run "blobbus job finish auctions"`,
			streamName, s.FirstSeq, s.LastSeq, applied)
	}
	consumer, err := stream.OrderedConsumer(ctx, jetstream.OrderedConsumerConfig{
		DeliverPolicy: jetstream.DeliverByStartSequencePolicy,
		OptStartSeq:   applied + 1,
	})
	if err != nil {
		return nil, err
	}
	return consumer.Messages()
}

// apply returns the message's sequence in the stream.
func apply(query *nexmark.Query, msg jetstream.Msg) (uint64, error) {
	meta, err := msg.Metadata()
	if err != nil {
		return 0, err
	}
	var event nexmark.Event
	if err = bus.Unmarshal(msg.Data(), &event); err == nil {
		err = query.Add(event)
	}
	if err != nil {
		return 0, fmt.Errorf("event %d: %w", meta.Sequence.Stream, err)
	}
	return meta.Sequence.Stream, nil
}
