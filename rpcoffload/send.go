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
	"github.com/blobbus/blobbus/rpcoffload/internal/direct"
	"github.com/blobbus/blobbus/rpcoffload/internal/failure"
)

// A packer is the one way out for a body, whatever the pattern: pack decides
// whether it fits, and offload puts it where it waits for its receivers.
type packer struct {
	nc       *nats.Conn
	blobs    *objectstore.Client
	name     string // what stored bodies give as their sender
	sender   *direct.Sender
	puller   *direct.Receiver
	defaults *receiver
}

const (
	// stockMaxPayload stands in until the connection has heard from a server.
	stockMaxPayload = 1 << 20

	// minOffloaded is the least that a reference and the stub add to the headers.
	minOffloaded = len(stub) + 100

	// cleanUpTimeout bounds a call that tidies up after the caller's own has
	// ended. If it fails, the hold's TTL does its work.
	cleanUpTimeout = 5 * time.Second
)

// An outgoing is a message as its sender gave it. Its body is the offloaded
// body of from if that is set, else the reader's bytes, else data.
type outgoing struct {
	subject, reply string
	header         nats.Header
	data           []byte
	reader         io.Reader
	from           *Msg
	replyTo        string // the subject of the request, if this is a reply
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
	msg *nats.Msg
	reference
	served    *direct.Body // nil unless the body stays with this client
	hold      string       // "" unless the body is stored
	receivers int
	heldUntil time.Time // the hold does not run out before this
}

func (p packed) offloaded() bool { return p.hold != "" || p.isDirect() }

// room is how many bytes of body fit beside the headers h.
func (k *packer) room(s *settings, h nats.Header) int {
	limit := int(cmp.Or(k.nc.MaxPayload(), stockMaxPayload))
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
func (k *packer) untouched(s *settings, h nats.Header, data []byte) bool {
	return s.invalid == nil && s.tracer == nil && plain(h, data) && len(data) <= k.room(s, h)
}

// pack readies o for the wire, offloading its body if it does not fit. The
// caller sends the result or abandons it.
func (k *packer) pack(ctx context.Context, s *settings, o outgoing) (packed, error) {
	if err := cmp.Or(s.invalid, ctx.Err()); err != nil {
		return packed{}, err
	}
	room := k.room(s, unmarked(o.header))
	if o.reader != nil {
		var err error
		if o.data, o.reader, err = readIfSmall(o.reader, room); err != nil {
			return packed{}, fmt.Errorf("reading the body for %s: %w", o.subject, err)
		}
	}
	// A caller may pass on a message that it received without this package. A
	// failure goes as it is, and a stub is forwarded like the message it stands for.
	if failure.Is(o.header, o.data) {
		return packed{msg: new(o.asItIs())}, nil
	}
	if string(o.data) == stub {
		if o.from = k.defaults.unpack(new(o.asItIs())); o.from.broken != nil {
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
	return k.offload(ctx, s, o)
}

// readIfSmall returns r's bytes if there are at most limit, and otherwise a
// reader of them all: r itself if it can seek, as the store makes use of that.
func readIfSmall(r io.Reader, limit int) ([]byte, io.Reader, error) {
	size := int64(unknownSize)
	if body, ok := r.(*bodyReader); ok {
		size = body.remaining()
	}
	head, err := io.ReadAll(io.LimitReader(r, int64(limit)+1))
	if err != nil || len(head) <= limit {
		return head, nil, err
	}
	if seeker, ok := r.(io.Seeker); ok {
		if _, err := seeker.Seek(-int64(len(head)), io.SeekCurrent); err == nil {
			return nil, r, nil
		}
	}
	return nil, sizedReader{io.MultiReader(bytes.NewReader(head), r), size}, nil
}

// offload places o's body, and returns the message that refers to it.
func (k *packer) offload(ctx context.Context, s *settings, o outgoing) (packed, error) {
	if err := k.checkSendable(o); err != nil {
		return packed{}, err
	}
	p, err := k.place(ctx, s, o)
	if err != nil {
		return packed{}, fmt.Errorf("offloading the body for %s: %w", o.subject, err)
	}
	if err := ctx.Err(); err != nil {
		k.abandon(p) // The caller gave up during the upload, and the message was never sent.
		return packed{}, err
	}
	p.msg = k.stubFor(o, p.reference)
	if p.served != nil && s.role == roleReply && o.reply == "" {
		p.msg.Reply = p.source.Subject // If the requester has gone, NATS says so there.
	}
	return p, nil
}

// stubFor returns o with a reference in place of its body.
func (k *packer) stubFor(o outgoing, r reference) *nats.Msg {
	header := make(nats.Header, len(o.header)+1)
	maps.Copy(header, o.header)
	header.Set(objectstore.RefHeader, r.encode(k.blobs.Bus().Namespace()))
	return &nats.Msg{Subject: o.subject, Reply: o.reply, Header: header, Data: []byte(stub)}
}

// checkSendable finds, before a long upload, what nats.go would refuse after it.
func (k *packer) checkSendable(o outgoing) error {
	switch size, limit := headerSize(o.header), int(k.nc.MaxPayload()); {
	case k.nc.IsClosed():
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

var errAbandoned = errors.New("the sender gave up before the body was read")

// abandon frees the body of a message that nobody is going to read.
func (k *packer) abandon(p packed) {
	switch {
	case !p.offloaded():
	case p.served != nil:
		p.served.Free(errAbandoned)
	case p.isDirect():
		_ = k.puller.Remote(p.source).Ack("sender")
	case p.receivers == 1:
		// Acknowledge in place of the only receiver. Unlike a release, that needs no answer.
		_ = k.blobs.AckAsync(p.ref, "sender")
	default:
		ctx, cancel := context.WithTimeout(context.Background(), cleanUpTimeout)
		defer cancel()
		_ = k.blobs.Release(ctx, p.ref.Key, p.hold)
	}
}

// send packs o and hands it to publish.
func (k *packer) send(ctx context.Context, s *settings, o outgoing, publish func(*nats.Msg) error) error {
	p, err := k.pack(ctx, s, o)
	if err != nil {
		return err
	}
	switch err = publish(p.msg); {
	case err != nil:
		k.abandon(p)
		return err
	case p.served == nil:
		return nil
	case k.nc.IsDraining():
		err = p.served.AwaitReceivers(ctx) // The connection stays open only while a handler runs.
	default:
		err = p.served.AwaitReader(ctx)
	}
	if err != nil {
		return fmt.Errorf("sending the body for %s: %w", o.subject, err)
	}
	return nil
}
