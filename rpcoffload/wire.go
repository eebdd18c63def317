package rpcoffload

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"unicode"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore"
)

const (
	// magic opens every body that is not the sender's. No JSON, protobuf or
	// msgpack value starts with it, so a receiver without this package fails
	// where it would have taken an empty body for a valid message.
	magic = "\xc1\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff"

	// stub stands in for an offloaded body.
	stub = magic + " Blobbus offloaded this body: see the Blobbus-Ref header, and receive it with rpcoffload.\n"

	// errorHeader marks a reply that reports a failure: "v=1 code=<code> <text>".
	errorHeader  = "Blobbus-Error"
	maxErrorText = 1000
)

func hasMagic(data []byte) bool {
	return len(data) >= len(magic) && string(data[:len(magic)]) == magic
}

func isStub(data []byte) bool { return string(data) == stub }

func isFailure(h nats.Header, data []byte) bool { return len(h[errorHeader]) > 0 && hasMagic(data) }

// marked reports whether h has one of this package's headers.
func marked(h nats.Header) bool {
	return len(h) > 0 && (h[objectstore.RefHeader] != nil || h[errorHeader] != nil)
}

// plain reports whether a message has nothing to do with offloading.
func plain(h nats.Header, data []byte) bool { return !marked(h) && !isStub(data) }

// unmarked returns h without this package's headers. It never changes h.
func unmarked(h nats.Header) nats.Header {
	if !marked(h) {
		return h
	}
	h = maps.Clone(h)
	delete(h, objectstore.RefHeader)
	delete(h, errorHeader)
	if len(h) == 0 {
		return nil
	}
	return h
}

// headerSize is what h adds to a message's size on the wire.
func headerSize(h nats.Header) int {
	if len(h) == 0 {
		return 0
	}
	return (&nats.Msg{Header: h}).Size()
}

// parseRef reads the reference in h. Anyone may have written it, so it may name
// a message in this namespace and nothing else.
func (c *Client) parseRef(h nats.Header) (objectstore.Ref, error) {
	values := h[objectstore.RefHeader]
	if len(values) != 1 {
		return objectstore.Ref{}, bus.Errorf(bus.ErrInvalid,
			"an offloaded message needs one %s header and this has %d: something on its way changed its headers", objectstore.RefHeader, len(values))
	}
	ref, err := c.blobs.ParseRef(values[0])
	if err == nil && ref.Key.Kind() != objectstore.Message {
		return objectstore.Ref{}, bus.Errorf(bus.ErrInvalid, "the reference names %s, which is not a message's body", ref.Key)
	}
	return ref, err
}

// failureMsg is the reply that tells a requester about cause. It has micro's
// error headers too, for requesters without this package.
func failureMsg(cause error) *nats.Msg {
	code := "failed"
	if kind, ok := errors.AsType[*bus.Error](cause); ok && kind.Code != "" {
		code = strings.ReplaceAll(oneLine(kind.Code), " ", "_")
	}
	text := oneLine(cause.Error())
	if text == "" {
		text = code
	}
	return &nats.Msg{
		Header: nats.Header{
			errorHeader:           {"v=1 code=" + code + " " + text},
			micro.ErrorHeader:     {text},
			micro.ErrorCodeHeader: {"500"},
		},
		Data: []byte(magic + " Blobbus reports a failure: see the Blobbus-Error header.\n"),
	}
}

func parseFailure(value string) error {
	version, rest, _ := strings.Cut(oneLine(value), " ")
	if version != "v=1" {
		return fmt.Errorf("%w: %w", ErrRemote, bus.Errorf(bus.ErrVersion, "its report has version %q: upgrade this Blobbus to read it", version))
	}
	code, text, _ := strings.Cut(rest, " ")
	return fmt.Errorf("%w: %w", ErrRemote, &bus.Error{Code: strings.TrimPrefix(code, "code="), Message: text})
}

// oneLine makes text safe for a header and a terminal.
func oneLine(text string) string {
	text = strings.ToValidUTF8(text[:min(len(text), maxErrorText)], "")
	return strings.TrimSpace(strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text))
}
