package chunk

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore/internal/jsapi"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// doubtAfter is when an unanswered chunk stops a stream from sending more.
const doubtAfter = 200 * time.Millisecond

// trusted returns how many of the chunks in flight the next one may follow
// unconfirmed. One that is stored after a lost one has to be taken back,
// so it waits for those that may be lost: the overdue, all after a break in the
// connection, and all before a short chunk, which a full bucket may still take.
func (w *writer) trusted(short bool) int {
	nc := w.api.Bus.Conn()
	if reconnects := nc.Stats().Reconnects; short || reconnects != w.reconnects || !nc.IsConnected() {
		w.reconnects = reconnects
		return 0
	}
	recent := len(w.inFlight)
	for recent > 0 && time.Since(w.inFlight[len(w.inFlight)-recent].sent) > doubtAfter {
		recent--
	}
	return recent
}

// resume stores the chunks in flight after one of them failed or went
// unanswered. A blind resend could store one twice, so it reads what is there,
// takes back what is out of order, and sends the rest one by one, each
// expecting the one before.
func (w *writer) resume(ctx context.Context, cause error) error {
	var backoff jsapi.Backoff
	for len(w.inFlight) > 0 {
		if errors.Is(cause, wire.ErrUnavailable) && w.CheckDisk != nil {
			if err := w.CheckDisk(ctx); errors.Is(err, wire.ErrFull) {
				return err
			}
		}
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case errors.Is(cause, wire.ErrFull):
			if w.MakeRoom == nil || !w.MakeRoom(ctx) {
				return cause
			}
		case errors.Is(cause, jsapi.ErrMismatch), errors.Is(cause, errInboxClosed):
		case !errors.Is(cause, wire.ErrUnavailable), !w.Persist, w.index.count == 0:
			return cause
		}
		if !backoff.Again(ctx) {
			return cause
		}
		if cause = w.catchUp(ctx, errors.Is(cause, jsapi.ErrMismatch)); errors.Is(cause, errDisorder) {
			return cause
		}
	}
	return nil
}

func (w *writer) catchUp(ctx context.Context, mismatched bool) error {
	for len(w.inFlight) > 0 {
		found, err := w.api.Get(ctx, StreamName(w.Bucket), jsapi.Query{Seq: w.index.last + 1, NextOn: w.subject})
		if errors.Is(err, jsapi.ErrNoMessage) {
			break
		}
		if err != nil {
			return err
		}
		if found.Header.Get(Header) == w.inFlight[0].msg.Header.Get(Header) {
			err = w.stored(found.Seq)
		} else {
			err = w.Unsend(ctx, found.Seq)
		}
		if err != nil {
			return err
		}
		mismatched = false
	}
	if mismatched {
		return Expired(w.ID) // The subject does not end as expected, and nothing was added.
	}
	for len(w.inFlight) > 0 {
		p := w.inFlight[0]
		header := jsapi.Expect("", w.index.last)
		header[Header] = p.msg.Header[Header]
		seq, err := w.api.Publish(ctx, &nats.Msg{Subject: w.subject, Header: header, Data: p.stored})
		if err == nil {
			err = w.stored(seq)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// DeleteChunk removes the message at a sequence, if it is a chunk of the upload.
func (m *Mover) DeleteChunk(ctx context.Context, bucket, upload string, seq uint64) error {
	found, err := m.api.Get(ctx, StreamName(bucket), jsapi.Query{Seq: seq})
	if err == nil && found.Subject == Subject(bucket, upload) {
		err = m.api.Delete(ctx, StreamName(bucket), seq)
	}
	if errors.Is(err, jsapi.ErrNoMessage) {
		return nil
	}
	return err
}

// Expired returns the error for an upload whose chunks are not all there.
func Expired(upload string) error {
	return bus.Errorf(wire.ErrExpired, "upload %s lost chunks, most likely by stalling past the BlobServer's upload timeout: put it again", upload)
}
