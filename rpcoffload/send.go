package rpcoffload

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore"
)

// This file is the one way out for a body, whatever the pattern: pack decides
// whether it fits, and offload puts it where it waits for its receivers.

const (
	// stockMaxPayload stands in until the connection has heard from a server.
	stockMaxPayload = 1 << 20

	// minOffloaded is the least that a reference and the stub add to the headers.
	minOffloaded = len(stub) + 100

	// cleanUpTimeout bounds a call that tidies up after the caller's own has
	// ended. If it fails, the hold's TTL does its work.
	cleanUpTimeout = 5 * time.Second

	maxLabel = 256
)

// An outgoing is a message as its sender gave it. Its body is the offloaded
// body of from if that is set, else the reader's bytes, else data.
type outgoing struct {
	subject, reply string
	header         nats.Header
	data           []byte
	reader         io.Reader
	from           *Msg
}

func outgoingOf(msg *nats.Msg) outgoing {
	return outgoing{subject: msg.Subject, reply: msg.Reply, header: msg.Header, data: msg.Data}
}

func (o outgoing) asItIs() nats.Msg {
	return nats.Msg{Subject: o.subject, Reply: o.reply, Header: o.header, Data: o.data}
}

// outgoingFrom is msg with body in place of its Data.
func outgoingFrom(msg *nats.Msg, body io.Reader) (outgoing, error) {
	switch {
	case msg == nil:
		return outgoing{}, nats.ErrInvalidMsg
	case body == nil || len(msg.Data) > 0:
		return outgoing{}, bus.Errorf(bus.ErrInvalid, "give the body as a reader and leave the message's Data empty")
	}
	o := outgoingOf(msg)
	o.reader = body
	return o, nil
}

// A packed is a message as it goes on the wire.
type packed struct {
	msg       *nats.Msg
	ref       objectstore.Ref
	hold      string // "" unless the body is offloaded
	receivers int
	heldUntil time.Time // the hold does not run out before this
}

func (p packed) offloaded() bool { return p.hold != "" }

// room is how many bytes of body fit beside the headers h.
func (c *Client) room(s *settings, h nats.Header) int {
	limit := int(cmp.Or(c.nc.MaxPayload(), stockMaxPayload))
	if s.threshold > 0 && !s.receiveOnly {
		limit = min(limit, s.threshold)
	}
	// Offloading an empty body could only make its message larger.
	return max(limit-headerSize(h), 0)
}

// headerSize is what h adds to a message's size on the wire.
func headerSize(h nats.Header) int {
	if len(h) == 0 {
		return 0
	}
	return (&nats.Msg{Header: h}).Size()
}

// untouched reports whether a message goes to nats.go just as it is.
func (c *Client) untouched(s *settings, h nats.Header, data []byte) bool {
	return s.invalid == nil && plain(h, data) && len(data) <= c.room(s, h)
}

// pack readies o for the wire, offloading its body if it does not fit. The
// caller sends the result or abandons it.
func (c *Client) pack(ctx context.Context, s *settings, o outgoing) (packed, error) {
	if err := cmp.Or(s.invalid, ctx.Err()); err != nil {
		return packed{}, err
	}
	room := c.room(s, unmarked(o.header))
	if o.reader != nil {
		var err error
		if o.data, o.reader, err = readIfSmall(o.reader, room); err != nil {
			return packed{}, fmt.Errorf("reading the body for %s: %w", o.subject, err)
		}
	}
	// A caller may pass on a message that it received without this package. A
	// failure goes as it is, and a stub is forwarded like the message it stands for.
	if isFailure(o.header, o.data) {
		return packed{msg: new(o.asItIs())}, nil
	}
	if string(o.data) == stub {
		if o.from = c.defaults.unpack(new(o.asItIs())); o.from.broken != nil {
			return packed{}, fmt.Errorf("the body for %s is a stub, so load or forward the message that it stands for: %w", o.subject, o.from.broken)
		}
	}
	o.header = unmarked(o.header)
	if o.from == nil && o.reader == nil && len(o.data) <= room {
		return packed{msg: new(o.asItIs())}, nil
	}
	if s.receiveOnly {
		return packed{}, bus.Errorf(errTooLarge, "%w on %s, and this client is receive-only: drop ReceiveOnly once every receiver uses rpcoffload", nats.ErrMaxPayload, o.subject)
	}
	return c.offload(ctx, s, o)
}

// readIfSmall returns r's bytes if there are at most limit, and otherwise a
// reader of them all: r itself if it can seek, as the store makes use of that.
func readIfSmall(r io.Reader, limit int) ([]byte, io.Reader, error) {
	head, err := io.ReadAll(io.LimitReader(r, int64(limit)+1))
	if err != nil || len(head) <= limit {
		return head, nil, err
	}
	if seeker, ok := r.(io.Seeker); ok {
		if _, err := seeker.Seek(-int64(len(head)), io.SeekCurrent); err == nil {
			return nil, r, nil
		}
	}
	return nil, io.MultiReader(bytes.NewReader(head), r), nil
}

// offload stores o's body, or holds it anew if it is a blob already, and
// returns the message that refers to it.
func (c *Client) offload(ctx context.Context, s *settings, o outgoing) (packed, error) {
	if err := c.checkSendable(o); err != nil {
		return packed{}, err
	}
	start := time.Now()
	info, hold, err := c.store(ctx, s, o)
	transfer := Transfer{Op: OpSend, Subject: o.subject, Header: o.header, Key: info.Key, Bytes: info.Size, Err: err}
	if hold != objectstore.DeliveryHold {
		transfer.Op, transfer.Key, transfer.Bytes = OpForward, o.from.offloaded.ref.Key, 0
	}
	s.observe(ctx, start, transfer)
	if err != nil {
		return packed{}, fmt.Errorf("offloading the body for %s: %w", o.subject, err)
	}

	p := packed{ref: c.blobs.Ref(info), hold: hold, heldUntil: start.Add(cmp.Or(s.ttl, defaultTTL))}
	p.ref.Hold = ""
	if s.receivers > 0 && !s.forStream {
		p.ref.Hold, p.receivers = hold, s.receivers
	}
	if err := ctx.Err(); err != nil {
		c.abandon(p) // The caller gave up during the upload, and the message was never sent.
		return packed{}, err
	}
	header := make(nats.Header, len(o.header)+1)
	maps.Copy(header, o.header)
	header.Set(objectstore.RefHeader, p.ref.String())
	p.msg = &nats.Msg{Subject: o.subject, Reply: o.reply, Header: header, Data: []byte(stub)}
	return p, nil
}

// checkSendable finds, before a long upload, what nats.go would refuse after it.
func (c *Client) checkSendable(o outgoing) error {
	switch size, limit := headerSize(o.header), int(c.nc.MaxPayload()); {
	case c.nc.IsClosed():
		return nats.ErrConnectionClosed
	case o.subject == "" || strings.ContainsAny(o.subject+o.reply, " \t\r\n"):
		return nats.ErrBadSubject
	case len(o.header) > 0 && size == 0:
		return nats.ErrBadHeaderMsg
	case limit > 0 && size+minOffloaded > limit:
		return bus.Errorf(errTooLarge, "%w: the headers for %s take %d of %d bytes, and only a body can be offloaded", nats.ErrMaxPayload, o.subject, size, limit)
	}
	return nil
}

func (c *Client) store(ctx context.Context, s *settings, o outgoing) (info objectstore.Info, hold string, err error) {
	holding := []objectstore.HoldOption{objectstore.WithTTL(cmp.Or(s.ttl, defaultTTL))}
	if s.forStream {
		holding = append(holding, objectstore.ForStream(o.subject))
	} else {
		holding = append(holding, objectstore.WithReceivers(s.receivers), objectstore.ForPublish(o.subject))
	}
	if s.durable {
		holding = append(holding, objectstore.Durable())
	}

	if o.from != nil {
		hold = "forward-" + newID()
		info, err = c.blobs.Hold(ctx, o.from.offloaded.ref.Key, hold, holding...)
		if !errors.Is(err, objectstore.ErrNotFound) || o.from.Data == nil {
			return info, hold, err
		}
		o.data = o.from.Data // The blob has been freed, but this receiver still has its bytes.
	}

	opts := []objectstore.PutOption{objectstore.WithKind(objectstore.Message), objectstore.WithCompression(s.compress)}
	if len(o.subject) <= maxLabel {
		opts = append(opts, objectstore.WithLabel(oneLine(o.subject)))
	}
	for _, opt := range holding {
		opts = append(opts, opt)
	}
	if o.reader != nil {
		info, err = c.blobs.Put(ctx, s.job, o.reader, opts...)
	} else {
		info, err = c.blobs.PutBytes(ctx, s.job, o.data, opts...)
	}
	return info, objectstore.DeliveryHold, err
}

// abandon frees the body of a message that nobody is going to read.
func (c *Client) abandon(p packed) {
	switch {
	case !p.offloaded():
	case p.receivers == 1:
		// Acknowledge in place of the only receiver. Unlike a release, that needs no answer.
		_ = c.blobs.AckAsync(p.ref, "sender")
	default:
		ctx, cancel := context.WithTimeout(context.Background(), cleanUpTimeout)
		defer cancel()
		_ = c.blobs.Release(ctx, p.ref.Key, p.hold)
	}
}

// send packs o and hands it to publish.
func (c *Client) send(ctx context.Context, s *settings, o outgoing, publish func(*nats.Msg) error) error {
	p, err := c.pack(ctx, s, o)
	if err != nil {
		return err
	}
	if err = publish(p.msg); err != nil {
		c.abandon(p)
	}
	return err
}
