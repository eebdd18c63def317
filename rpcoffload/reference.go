package rpcoffload

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore"
	"github.com/blobbus/blobbus/rpcoffload/internal/direct"
	"github.com/blobbus/blobbus/rpcoffload/internal/wrap"
)

const (
	referenceVersion = 2
	maxReference     = 4096
	maxBody          = 1 << 40
	secretSize       = 16

	unknownSize = -1
)

// A reference says where a body waits and how it is wrapped. Version 1 is an
// [objectstore.Ref]. Version 2 is written only for a direct, a sealed or a pipelined body.
type reference struct {
	ref    objectstore.Ref // of a stored body
	secret string          // of its hold, if that is sealed and counts receivers
	source direct.Source   // of a direct body
	wrapping
}

// A wrapping is the relation between a body and the bytes that travel.
type wrapping struct {
	size    int64 // as the application sees it
	wrapped int64 // as it is stored or pulled
	gzip    bool
	key     *wrap.Key // nil unless the body is sealed
}

func (w wrapping) isWrapped() bool { return w.gzip || w.key != nil }

func (r reference) isDirect() bool { return r.source.Subject != "" }

// encode returns the value of the header. It can hold secrets.
func (r reference) encode(namespace string) string {
	if !r.isDirect() && !r.isWrapped() && r.secret == "" && !r.ref.Uploading {
		return r.ref.String()
	}
	fields := []string{"v=2", "ns=" + namespace}
	add := func(present bool, name string, value any) {
		if present {
			fields = append(fields, fmt.Sprint(name, "=", value))
		}
	}
	if r.isDirect() {
		add(true, "source", r.source.Subject)
		add(true, "chunk", r.source.Chunk)
		add(true, "window", r.source.Window)
	} else {
		for field := range strings.FieldsSeq(r.ref.String()) {
			name, value, _ := strings.Cut(field, "=")
			add(locates(name), name, value)
		}
	}
	add(r.size != unknownSize, "size", r.size)
	add(r.isWrapped() && r.wrapped != unknownSize, "wrapped", r.wrapped)
	add(r.gzip, "encoding", "gzip")
	if r.key != nil {
		add(true, "seal", hex.EncodeToString(r.key[:]))
	}
	add(r.secret != "", "secret", r.secret)
	add(r.secret == "" && r.ref.Hold != "", "hold", url.PathEscape(r.ref.Hold))
	return strings.Join(fields, " ")
}

// locates reports whether a field says where a stored body is, which both
// versions say in the same way.
func locates(name string) bool {
	return name != "v" && name != "ns" && name != "size" && name != "hold"
}

// parseReference reads the reference in h. Anyone may have written it, so it may
// name a message's body in this namespace and nothing else.
func (f *fetcher) parseReference(h nats.Header) (reference, error) {
	values := h[objectstore.RefHeader]
	if len(values) != 1 {
		return reference{}, invalid("an offloaded message needs one %s header and this has %d: something on its way changed its headers", objectstore.RefHeader, len(values))
	}
	r, stored, err := parseFields(values[0], f.blobs.Bus())
	if err != nil {
		return reference{}, fmt.Errorf("the reference cannot be used: %w", err)
	}
	if r.isDirect() {
		return r, nil
	}
	if r.ref, err = f.blobs.ParseRef(stored); err != nil {
		return reference{}, err
	}
	if r.ref.Key.Kind() != objectstore.Message {
		return reference{}, invalid("the reference names %s, which is not a message's body", r.ref.Key)
	}
	if r.wrapped = r.ref.Size; !r.isWrapped() {
		r.size = r.wrapped
	}
	if r.secret != "" {
		r.ref.Hold = objectstore.SealedHold(r.secret)
	}
	return r, nil
}

// parseFields reads what version 2 adds. For a stored body it also returns the
// reference of version 1 that names the blob. Its errors quote no value that
// may be a secret.
func parseFields(text string, b *bus.Bus) (r reference, stored string, err error) {
	if len(text) > maxReference {
		return r, "", invalid("it has %d bytes and the limit is %d", len(text), maxReference)
	}
	fields := map[string]string{}
	for field := range strings.FieldsSeq(text) {
		name, value, ok := strings.Cut(field, "=")
		if _, repeated := fields[name]; !ok || repeated {
			return r, "", invalid("its field number %d is not a name=value pair of its own", len(fields)+1)
		}
		if fields[name] = value; locates(name) && name != "seal" && name != "secret" {
			stored += " " + field
		}
	}
	has := func(name string) bool { _, ok := fields[name]; return ok }
	number := func(name string, limit uint64) int64 {
		n, parseErr := strconv.ParseUint(fields[name], 10, 63)
		if has(name) && (parseErr != nil || n > limit) {
			err = cmp.Or(err, invalid("its %s should be a number up to %d", name, limit))
		}
		if parseErr != nil {
			return unknownSize
		}
		return int64(n)
	}
	binary := func(name string, size int) []byte {
		value, parseErr := hex.DecodeString(fields[name])
		if parseErr != nil || len(value) != size {
			err = cmp.Or(err, invalid("its %s should be %d hex digits", name, 2*size))
		}
		return append(value, make([]byte, size)...)[:size]
	}

	switch version := number("v", 1<<31); {
	case err != nil || version < referenceVersion:
		return r, text, err
	case version > referenceVersion:
		return r, "", bus.Errorf(bus.ErrVersion, "it has version %d and this Blobbus knows version %d: upgrade it", version, referenceVersion)
	case has("encoding") && fields["encoding"] != "gzip":
		return r, "", bus.Errorf(bus.ErrVersion, "its body has the encoding %.16q, which this Blobbus does not know: upgrade it", fields["encoding"])
	case fields["ns"] != b.Namespace():
		return r, "", invalid("it is of namespace %.64q and this client of %q: give sender and receiver the same one", fields["ns"], b.Namespace())
	case has("key") == has("source"):
		return r, "", invalid("it needs either a key or a source")
	}
	r.size, r.gzip = number("size", maxBody), has("encoding")
	if has("seal") {
		r.key = (*wrap.Key)(binary("seal", len(wrap.Key{})))
	}
	if r.wrapped = r.size; r.isWrapped() {
		r.wrapped = number("wrapped", 2*maxBody)
	}
	if has("source") {
		r.source = direct.Source{Subject: fields["source"], Chunk: int(number("chunk", 1<<30)), Window: int(number("window", 1<<30))}
		return r, "", cmp.Or(err, r.source.Check(b))
	}
	if has("secret") {
		r.secret = hex.EncodeToString(binary("secret", secretSize))
	} else if has("hold") && !has("seal") {
		stored += " hold=" + fields["hold"]
	}
	if r.size == unknownSize || r.wrapped == unknownSize {
		err = cmp.Or(err, invalid("it lacks the size of its stored body"))
	}
	return r, fmt.Sprintf("v=1 ns=%s size=%d%s", b.Namespace(), r.wrapped, stored), err
}

func invalid(format string, args ...any) error { return bus.Errorf(bus.ErrInvalid, format, args...) }
