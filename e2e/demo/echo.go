package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/blobbus/blobbus/rpcoffload"
)

// echo sends file to a service on another connection, which sends it back.
// Both sides acknowledge by hand, so that there is time to look at the store.
func (d *demo) echo(ctx context.Context, file *os.File) error {
	byHand := []rpcoffload.Option{rpcoffload.Streaming(), rpcoffload.ManualAck()}
	service, serviceConn, err := d.client(byHand...)
	if err != nil {
		return err
	}
	client, _, err := d.client(byHand...)
	if err != nil {
		return err
	}

	sent, served, returned := sha256.New(), sha256.New(), sha256.New()
	handled := make(chan *rpcoffload.Msg, 1)
	_, err = service.Subscribe("echo", func(m *rpcoffload.Msg) {
		defer func() { handled <- m }()
		slog.New(slog.NewTextHandler(d.log, nil)).Info("echoing a request", "bytes", m.Size(), "offloaded", m.Offloaded())
		body, err := m.Open(ctx)
		if err != nil {
			_ = m.RespondError(err)
			return
		}
		defer body.Close()
		_ = m.RespondFrom(ctx, nil, io.TeeReader(body, served)) // A failure reaches the requester.
	})
	if err = errors.Join(err, serviceConn.Flush()); err != nil {
		return err
	}

	start := time.Now()
	reply, err := client.RequestFrom(ctx, nats.NewMsg("echo"), io.TeeReader(file, sent))
	if err != nil {
		return err
	}
	body, err := reply.Open(ctx)
	if err != nil {
		return err
	}
	defer body.Close()
	if _, err := io.Copy(returned, body); err != nil {
		return err
	}
	took, request := time.Since(start), <-handled

	d.say("send", "%q, %s, with SHA-256 %x", filepath.Base(file.Name()), size(request.Size()), sent.Sum(nil))
	if !bytes.Equal(served.Sum(nil), sent.Sum(nil)) || !bytes.Equal(returned.Sum(nil), sent.Sum(nil)) {
		return fmt.Errorf("the digests differ: the service read %x and the reply has %x", served.Sum(nil), returned.Sum(nil))
	}
	d.say("request", "the service, on another connection, read %s: the digest matches", size(request.Size()))
	d.say("reply", "%s came back: the digest matches", size(reply.Size()))
	d.say("time", "%s there and back", took.Round(100*time.Microsecond))
	if !request.Offloaded() {
		d.say("note", "this file fits in a message, so it went untouched and nothing was stored")
		return d.awaitStore(ctx, "nothing to free", 0)
	}
	if err := d.awaitStore(ctx, "both sides hold their bodies", 2); err != nil {
		return err
	}
	if err := errors.Join(request.Ack(), d.awaitStore(ctx, "the service acknowledges", 1)); err != nil {
		return err
	}
	return errors.Join(reply.Ack(), d.awaitStore(ctx, "the requester acknowledges", 0))
}

func (d *demo) client(opts ...rpcoffload.Option) (*rpcoffload.Client, *nats.Conn, error) {
	nc, err := d.connect()
	if err != nil {
		return nil, nil, err
	}
	rpc, err := rpcoffload.New(nc, opts...)
	return rpc, nc, err
}

// awaitStore waits for so many blobs with one hold each, and tells what it found.
func (d *demo) awaitStore(ctx context.Context, event string, want int) error {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(5 * time.Millisecond) {
		status, err := d.blobs.Status(ctx)
		if err != nil {
			return err
		}
		var stored int64
		for _, bucket := range status.Buckets {
			stored += bucket.Bytes
		}
		found := fmt.Sprintf("ref-count %d, blobs %d, %s in the buckets", status.Holds, status.Blobs, size(stored))
		switch {
		case status.Blobs != want || status.Holds != want || want == 0 && stored > 0:
			if time.Now().After(deadline) {
				return fmt.Errorf("expected %d blobs, and found %s", want, found)
			}
		case want == 0:
			d.say("store", "%s: %s: the store is empty", event, found)
			return nil
		default:
			d.say("store", "%s: %s", event, found)
			return nil
		}
	}
}
