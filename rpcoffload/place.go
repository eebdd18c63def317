package rpcoffload

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore"
	"github.com/blobbus/blobbus/rpcoffload/internal/direct"
	"github.com/blobbus/blobbus/rpcoffload/internal/failure"
	"github.com/blobbus/blobbus/rpcoffload/internal/wrap"
)

// This file puts a body where it waits for its receivers: in the store, with
// this client, or where it already is.

const maxLabel = 256

var errChanged = bus.Errorf(failure.ErrChanged, "the body's source changed while it was being sent: send it again when nothing writes to it")

// place makes o's body available and tells the hook. The result lacks its msg.
func (k *packer) place(ctx context.Context, s *settings, o outgoing) (p packed, err error) {
	start := time.Now()
	transfer := Transfer{Op: OpSend, Subject: cmp.Or(o.replyTo, o.subject), Reply: o.replyTo != "", Header: o.header}
	if o.from != nil {
		s = s.forwarding(o.from.offloaded.reference)
		if s.canReuse(o.from) {
			p, err = k.holdAgain(ctx, s, o)
			// If the body has been freed, this receiver may still have its bytes.
			if !errors.Is(err, objectstore.ErrNotFound) || o.from.Data == nil {
				transfer.Op, transfer.Key, transfer.Err = OpForward, o.from.offloaded.ref.Key, err
				transfer.Direct, transfer.Sealed = o.from.offloaded.isDirect(), s.sealed
				s.observe(ctx, start, transfer)
				return p, err
			}
		}
		if o.data = o.from.Data; o.data == nil {
			body, err := o.from.Open(ctx)
			if err != nil {
				return packed{}, err
			}
			defer func() { p.closeAfterUse(body) }()
			o.reader = body
		}
	}

	if transfer.Direct, transfer.Sealed = s.sendsDirect(), s.sealed; transfer.Direct {
		p, err = k.serve(ctx, s, o)
	} else {
		p, err = k.store(ctx, s, o)
	}
	if p.served == nil {
		transfer.Key, transfer.Bytes, transfer.Err = p.ref.Key, p.size, err
		s.observe(ctx, start, transfer)
	} else if size := p.size; s.hook != nil || s.tracer != nil {
		p.served.AfterFree(func(sent int64, complete bool, err error) {
			if transfer.Bytes, transfer.Err = sent, err; complete && size != unknownSize {
				transfer.Bytes = size
			}
			s.observe(ctx, start, transfer)
		})
	}
	return p, err
}

// closeAfterUse closes the reader that p's body comes from.
func (p packed) closeAfterUse(body io.Closer) {
	if p.served == nil {
		_ = body.Close()
		return
	}
	p.served.AfterFree(func(int64, bool, error) { _ = body.Close() })
}

// sendsDirect reports whether a body stays with this client.
func (s *settings) sendsDirect() bool {
	return s.direct && s.role != rolePublish && !s.durable && !s.forStream
}

// forwarding returns s for passing on a body, which stays sealed if it was, and
// stays direct if it can.
func (s settings) forwarding(r reference) *settings {
	s.direct, s.sealed, s.compress = s.direct || r.isDirect(), s.sealed || r.key != nil, s.compress || r.gzip
	return &s
}

// canReuse reports whether m's body can be passed on from where it waits.
func (s *settings) canReuse(m *Msg) bool {
	if s.sealed && m.offloaded.key == nil {
		return false
	}
	return !m.offloaded.isDirect() || s.sendsDirect() && m.Data == nil
}

// holdAgain gives the body of a message that is being forwarded another hold.
func (k *packer) holdAgain(ctx context.Context, s *settings, o outgoing) (p packed, err error) {
	from := o.from.offloaded
	p.wrapping = from.wrapping
	if from.remote != nil {
		p.source, err = from.remote.Hold(ctx, s.receivers)
		p.receivers = s.receivers
		return p, err
	}
	if err := awaitUpload(ctx, k.blobs, from); err != nil {
		return p, err
	}
	holding := p.nameHold(s, "forward-"+newID(), o.subject)
	info, err := k.blobs.Hold(ctx, from.ref.Key, p.hold, holding...)
	p.setBlob(k.blobs.Ref(info))
	return p, err
}

// nameHold chooses the hold on a stored body, and returns its terms.
func (p *packed) nameHold(s *settings, name, subject string) []objectstore.HoldOption {
	ttl := cmp.Or(s.ttl, defaultTTL)
	p.hold, p.heldUntil = name, time.Now().Add(ttl)
	terms := []objectstore.HoldOption{objectstore.WithTTL(ttl)}
	if s.forStream {
		terms = append(terms, objectstore.ForStream(subject))
	} else {
		p.receivers = s.receivers
		terms = append(terms, objectstore.WithReceivers(s.receivers), objectstore.ForPublish(subject))
	}
	if s.durable {
		terms = append(terms, objectstore.Durable())
	}
	if p.key != nil {
		secret := make([]byte, secretSize)
		_, _ = rand.Read(secret) // It never fails.
		p.secret = hex.EncodeToString(secret)
		p.hold = objectstore.SealedHold(p.secret)
	}
	return terms
}

// setBlob completes the reference. It names the hold only if there is something to acknowledge.
func (p *packed) setBlob(ref objectstore.Ref) {
	p.ref, p.wrapped = ref, ref.Size
	if p.ref.Hold = p.hold; p.receivers == 0 {
		p.ref.Hold, p.secret = "", ""
	}
}

// store puts o's body in the store.
func (k *packer) store(ctx context.Context, s *settings, o outgoing) (p packed, err error) {
	var measured *measuredReader
	if s.sealed {
		// The store must not seek in a reader to send it again: bytes that had
		// changed meanwhile would be sealed with the same key and nonce.
		p.wrapping, measured = s.compressBody(&o)
		if o.reader != nil {
			o.reader = p.key.Sealing(o.reader)
		} else {
			o.data = p.key.Seal(o.data)
		}
	}
	opts := []objectstore.PutOption{objectstore.WithKind(objectstore.Message), objectstore.WithCompression(s.compress && !s.sealed)}
	for _, term := range p.nameHold(s, objectstore.DeliveryHold, o.subject) {
		opts = append(opts, term)
	}
	opts = append(opts, objectstore.WithHold(p.hold))
	label := o.subject
	if o.replyTo != "" {
		label = "reply to " + o.replyTo
	}
	opts = append(opts, objectstore.WithLabel(shortLine(label)), objectstore.WithSender(k.name))
	if s.turn != nil {
		opts = append(opts, s.turn)
	}
	if s.sendEarly != nil && !s.durable && !s.forStream {
		opts = append(opts, objectstore.WithEarlyRef(func(ref objectstore.Ref) {
			early := p
			if early.setBlob(ref); !s.sealed {
				early.size = ref.Size
			}
			early.msg = k.stubFor(o, early.reference)
			s.sendEarly(early)
		}))
	}
	var info objectstore.Info
	if o.reader != nil {
		info, err = k.blobs.Put(ctx, s.job, o.reader, opts...)
	} else {
		info, err = k.blobs.PutBytes(ctx, s.job, o.data, opts...)
	}
	if errors.Is(err, objectstore.ErrNoServer) && s.role != rolePublish {
		err = fmt.Errorf("%w, or keep the body with its sender by using rpcoffload.Direct() or --direct", err)
	}
	if err != nil {
		return packed{}, err
	}
	p.setBlob(k.blobs.Ref(info))
	if measured != nil {
		p.size = measured.read
	} else if !s.sealed {
		p.size = info.Size
	}
	return p, nil
}

// shortLine makes any text fit for a label.
func shortLine(text string) string { return oneLine(text[:min(len(text), maxLabel)]) }

// senderName says who is behind a connection, such as "billing on web-3".
func senderName(nc *nats.Conn) string {
	name := nc.Opts.Name
	if name == "" && len(os.Args) > 0 {
		name = filepath.Base(os.Args[0])
	}
	if host, err := os.Hostname(); err == nil {
		name += " on " + host
	}
	return shortLine(name)
}

// serve keeps o's body with this client, for its receivers to pull.
func (k *packer) serve(ctx context.Context, s *settings, o outgoing) (p packed, err error) {
	p.wrapping, _ = s.compressBody(&o)
	ttl := cmp.Or(s.ttl, defaultTTL)
	if o.reader != nil && s.role == roleReply {
		ttl = cmp.Or(s.ttl, direct.Silence) // Its handler waits for as long.
	}
	p.served, err = k.sender.Serve(ctx, direct.Offer{
		Data: o.data, Reader: o.reader, Key: p.key, Lent: s.role == roleRequest, Receivers: s.receivers, TTL: ttl,
	})
	if err != nil {
		return packed{}, err
	}
	p.source = p.served.Source
	return p, nil
}

// compressBody compresses o's body if s asks for that, and returns the wrapping
// that it will have once it is also sealed. For a reader, it returns what counts
// the body's bytes as they pass.
func (s *settings) compressBody(o *outgoing) (w wrapping, measured *measuredReader) {
	if o.reader != nil {
		w.size = sizeOf(o.reader)
		measured = &measuredReader{r: o.reader, size: w.size, mismatch: errChanged}
		if o.reader, w.wrapped = measured, w.size; s.compress {
			o.reader, w.wrapped, w.gzip = wrap.Compressing(measured), unknownSize, true
		}
	} else {
		if w.size = int64(len(o.data)); s.compress {
			if small := wrap.Compress(o.data); len(small) < len(o.data) {
				o.data, w.gzip = small, true
			}
		}
		w.wrapped = int64(len(o.data))
	}
	if s.sealed {
		if w.key = wrap.NewKey(); w.wrapped != unknownSize {
			w.wrapped = wrap.SealedSize(w.wrapped)
		}
	}
	return w, measured
}

// sizeOf returns how many bytes r has left, or unknownSize.
func sizeOf(r io.Reader) int64 {
	switch r := r.(type) {
	case sizedReader:
		return r.size
	case *bodyReader:
		return r.remaining()
	case io.Seeker:
		at, err := r.Seek(0, io.SeekCurrent)
		if err != nil {
			return unknownSize
		}
		end, endErr := r.Seek(0, io.SeekEnd)
		// Devices and the files in /proc claim to be empty.
		if _, err := r.Seek(at, io.SeekStart); err == nil && endErr == nil && end > at {
			return end - at
		}
	}
	return unknownSize
}

// A sizedReader is a reader with its size, which may be unknownSize.
type sizedReader struct {
	io.Reader
	size int64
}
