package main

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"

	"github.com/blobbus/blobbus/rpcoffload"
)

const idHeader = "Bench-Id"

// A workQueue is a stream with a replica on each node, and its one consumer. It
// counts as a transport: the answer to a publish is the receipt that the consumer
// made before it acknowledged the message.
type workQueue struct {
	publisher jetstream.JetStream
	receipts  sync.Map // a channel for each id
}

// start calls load for each message's body, and free once it is acknowledged.
func (q *workQueue) start(ctx context.Context, in *installation, worker jetstream.JetStream, workers int, load func(jetstream.Msg) []byte, free func(jetstream.Msg)) error {
	_, err := worker.CreateStream(ctx, jetstream.StreamConfig{Name: "WORK", Subjects: []string{subject}, Retention: jetstream.WorkQueuePolicy, Replicas: max(1, in.nodes)})
	if err != nil {
		return err
	}
	consumer, err := worker.CreateConsumer(ctx, "WORK", jetstream.ConsumerConfig{Durable: "worker"})
	if err != nil {
		return err
	}
	for range workers {
		consuming, err := consumer.Consume(func(m jetstream.Msg) {
			answer := receipt(load(m))
			if m.DoubleAck(ctx) != nil {
				answer = nil
			}
			free(m)
			if waiting, ok := q.receipts.LoadAndDelete(m.Headers().Get(idHeader)); ok {
				waiting.(chan []byte) <- answer
			}
		}, jetstream.PullMaxMessages(1))
		if err != nil {
			return err
		}
		in.closers = append(in.closers, consuming.Stop)
	}
	return nil
}

func (q *workQueue) publish(ctx context.Context, data []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, requestLimit)
	defer cancel()
	id, answer := nuid.Next(), make(chan []byte, 1)
	q.receipts.Store(id, answer)
	if _, err := q.publisher.PublishMsg(ctx, &nats.Msg{Subject: subject, Header: nats.Header{idHeader: {id}}, Data: data}); err != nil {
		return nil, err
	}
	select {
	case got := <-answer:
		return got, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func offloadToStream(ctx context.Context, in *installation, callers int) (transport, error) {
	emptied, err := in.serve(ctx)
	if err != nil {
		return transport{}, err
	}
	var ends [2]jetstream.JetStream
	for i := range ends {
		nc, err := in.connect()
		if err != nil {
			return transport{}, err
		}
		js, jsErr := jetstream.New(nc)
		rpc, err := rpcoffload.New(nc)
		if err := errors.Join(jsErr, err); err != nil {
			return transport{}, err
		}
		ends[i] = rpc.JetStream(js)
	}
	q := &workQueue{publisher: ends[0]}
	return transport{settle: emptied, request: func(body []byte) ([]byte, error) { return q.publish(ctx, body) }},
		q.start(ctx, in, ends[1], callers, jetstream.Msg.Data, func(jetstream.Msg) {})
}

func claimCheckToStream(ctx context.Context, in *installation, callers int) (transport, error) {
	outbox, publisherConn, err := in.bucket(ctx, onDisk)
	if err != nil {
		return transport{}, err
	}
	inbox, workerConn, err := in.bucket(ctx, onDisk)
	if err != nil {
		return transport{}, err
	}
	publisher, publisherErr := jetstream.New(publisherConn)
	worker, err := jetstream.New(workerConn)
	if err := errors.Join(publisherErr, err); err != nil {
		return transport{}, err
	}
	load := func(m jetstream.Msg) (body []byte) {
		_ = unlessStale(func() (err error) { // A failure gives a wrong receipt.
			body, err = fetch(ctx, inbox, string(m.Data()))
			return err
		})
		return body
	}
	var deleting sync.WaitGroup
	free := func(m jetstream.Msg) { deleting.Go(func() { _ = inbox.Delete(ctx, string(m.Data())) }) }
	q := &workQueue{publisher: publisher}
	return transport{
		settle: func() error { deleting.Wait(); return nil },
		request: func(body []byte) ([]byte, error) {
			name := nuid.Next()
			if _, err := outbox.PutBytes(ctx, name, body); err != nil {
				return nil, err
			}
			return q.publish(ctx, []byte(name))
		},
	}, q.start(ctx, in, worker, callers, load, free)
}

// throughStreams is sustained publishing on one node and on three.
func throughStreams(d time.Duration) (all []contest) {
	const size, callers = 2 * miB, 4
	for _, on := range []site{{nodes: 1}, {nodes: 3, ha: true}} {
		all = append(all, contest{work: "stream messages of 2 MiB, sustained; nodes: " + strconv.Itoa(on.nodes), site: on, rounds: 3,
			ours: sustained(offloadToStream, size, callers, d), peers: []peer{{"claim check", sustained(claimCheckToStream, size, callers, d)}}})
	}
	return all
}
