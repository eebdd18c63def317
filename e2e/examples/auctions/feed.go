package main

import (
	"context"
	"fmt"
	"iter"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/blobbus/blobbus/e2e/examples/auctions/nexmark"
)

// feed fills the stream with n events and an end, and returns the right answer.
func feed(ctx context.Context, nc *nats.Conn, n int) (map[int]nexmark.Total, error) {
	js, err := createStream(ctx, nc)
	if err != nil {
		return nil, err
	}
	events := nexmark.Generate(n/10, n-n/10, true)
	if err := publish(ctx, js, events); err != nil {
		return nil, err
	}
	if _, err := js.Publish(ctx, endSubject, nil); err != nil {
		return nil, err
	}
	return nexmark.Expected(events), nil
}

func createStream(ctx context.Context, nc *nats.Conn) (jetstream.JetStream, error) {
	js, err := jetstream.New(nc)
	if err != nil {
		return nil, err
	}
	stream, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: streamName, Subjects: []string{eventSubject, endSubject}})
	if err != nil {
		return nil, fmt.Errorf("create the stream %s: %w", streamName, err)
	}
	if stream.CachedInfo().State.LastSeq > 0 {
		return nil, fmt.Errorf(`the stream %s was fed before: to start over, delete it and run "blobbus job finish auctions"`, streamName)
	}
	return js, nil
}

func publish(ctx context.Context, js jetstream.JetStream, events iter.Seq[nexmark.Event]) error {
	const window = 1000
	var pending []jetstream.PubAckFuture
	for event := range events {
		data, err := msgpack.Marshal(event)
		if err != nil {
			return err
		}
		ack, err := js.PublishAsync(eventSubject, data)
		if err != nil {
			return err
		}
		if pending = append(pending, ack); len(pending) == window {
			if err := await(ctx, pending); err != nil {
				return err
			}
			pending = pending[:0]
		}
	}
	return await(ctx, pending)
}

func await(ctx context.Context, acks []jetstream.PubAckFuture) error {
	for _, ack := range acks {
		select {
		case <-ack.Ok():
		case err := <-ack.Err():
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
