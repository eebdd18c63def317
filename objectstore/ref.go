package objectstore

import (
	"cmp"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// RefHeader is the NATS header that carries a reference.
const RefHeader = wire.RefHeader

const (
	refVersion = 1
	maxRef     = 4096
)

// A Ref is a blob's key and size with a hint of where it is, so that a receiver
// of a message or a log asks a BlobServer only if the hint fails.
type Ref struct {
	Key  Key
	Size int64
	// Hold names the hold that [Client.Ack] counts down. If it is empty,
	// receivers have nothing to acknowledge.
	Hold string
	// Uploading is set in a reference from [WithEarlyRef], whose put may not have
	// finished. Reading the whole blob follows the upload, and ends once the put has
	// succeeded. Opening a range waits for that first.
	Uploading bool

	namespace string
	hint      hint
}

type hint struct {
	bucket, upload string
	chunk          int
	first, last    uint64
}

func (h hint) location(size int64) wire.Location {
	return wire.Location{Bucket: h.bucket, Upload: h.upload, ChunkSize: h.chunk, First: h.first, Last: h.last, Stored: size}
}

// Ref returns a reference to a blob. Its Hold is DeliveryHold if that counts
// receivers.
func (c *Client) Ref(info Info) Ref {
	ref := Ref{Key: info.Key, Size: info.Size, namespace: c.bus.Namespace()}
	if len(info.Copies) > 0 {
		first := info.Copies[0]
		ref.hint = hint{first.Bucket, first.Upload, first.ChunkSize, first.FirstSequence, first.LastSequence}
	}
	for _, h := range info.Holds {
		if h.Name == DeliveryHold && h.Receivers > 0 {
			ref.Hold = h.Name
		}
	}
	return ref
}

// String returns the form that ParseRef reads: name=value pairs with spaces
// between them, in printable ASCII.
func (r Ref) String() string {
	text := fmt.Sprintf("v=%d ns=%s key=%s size=%d", refVersion, r.namespace, r.Key, r.Size)
	if h := r.hint; h != (hint{}) {
		text += fmt.Sprintf(" bucket=%s upload=%s chunk=%d first=%d", h.bucket, h.upload, h.chunk, h.first)
		if r.Uploading {
			text += " uploading=1"
		} else {
			text += fmt.Sprintf(" last=%d", h.last)
		}
	}
	if r.Hold != "" {
		text += " hold=" + wire.Escape(r.Hold)
	}
	return text
}

// ParseRef reads a reference, which may come from anyone. It refuses one that
// names anything outside the client's namespace.
func (c *Client) ParseRef(text string) (Ref, error) {
	ref, err := parseRef(text, c.bus.Namespace())
	if err != nil {
		return Ref{}, fmt.Errorf("the reference cannot be used: %w", err)
	}
	return ref, nil
}

func parseRef(text, namespace string) (ref Ref, err error) {
	if len(text) > maxRef {
		return ref, wire.Invalid("it has %d bytes and the limit is %d", len(text), maxRef)
	}
	fields := map[string]string{}
	for field := range strings.FieldsSeq(text) {
		name, value, ok := strings.Cut(field, "=")
		if _, repeated := fields[name]; !ok || repeated {
			return ref, wire.Invalid("%.64q is not a name=value pair of its own", field)
		}
		fields[name] = value
	}
	number := func(name string, bits int) uint64 {
		n, parseErr := strconv.ParseUint(fields[name], 10, bits)
		if parseErr != nil && err == nil {
			err = wire.Invalid("its %s is %.32q and should be a number", name, fields[name])
		}
		return n
	}
	switch version := number("v", 31); {
	case err != nil:
		return ref, err
	case version > refVersion:
		return ref, bus.Errorf(bus.ErrVersion, "it has version %d and this Blobbus knows version %d: upgrade it", version, refVersion)
	case version == 0:
		return ref, wire.Invalid("there is no version 0")
	case fields["ns"] != namespace:
		return ref, wire.Invalid("it is of namespace %.64q and this client of %q: give sender and receiver the same one", fields["ns"], namespace)
	}
	ref.namespace = namespace
	if ref.Key, err = ParseKey(fields["key"]); err != nil {
		return ref, err
	}
	if ref.Size = int64(number("size", 63)); ref.Size > wire.MaxBlobSize {
		return ref, wire.TooLarge(wire.MaxBlobSize)
	}
	if hold, ok := fields["hold"]; ok {
		ref.Hold, _ = url.PathUnescape(hold) // A bad escape gives "", which is refused.
		err = cmp.Or(err, wire.CheckHold(ref.Hold))
	}
	if bucket, ok := fields["bucket"]; ok {
		ref.hint = hint{bucket, fields["upload"], int(number("chunk", 31)), number("first", 63), wire.Unfinished}
		if ref.Uploading = fields["uploading"] == "1"; !ref.Uploading {
			ref.hint.last = number("last", 63)
		}
		err = cmp.Or(err, ref.hint.location(ref.Size).Check(namespace, ref.Size))
	}
	return ref, err
}

// usableHint returns the hint if it is sure to lead to the key's own bytes: the
// key of a message or a log names its first upload, to which every chunk's
// checksum is bound. An artifact of one chunk is checked against its key before any
// byte is handed over, but unless it is held, a BlobServer must hear of the read.
func (r Ref) usableHint(held bool) (wire.Location, bool) {
	loc := r.hint.location(r.Size)
	safe := r.Key.Name() == string(r.Key.Kind())+"-"+loc.Upload || held && r.Key.Kind() == Artifact && r.Size <= int64(loc.ChunkSize)
	return loc, safe && r.Size > 0 && loc.Check(r.namespace, r.Size) == nil
}
