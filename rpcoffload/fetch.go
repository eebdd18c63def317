package rpcoffload

import (
	"context"
	"io"
	"slices"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore"
	"github.com/blobbus/blobbus/rpcoffload/internal/direct"
	"github.com/blobbus/blobbus/rpcoffload/internal/failure"
	"github.com/blobbus/blobbus/rpcoffload/internal/wrap"
)

// A fetcher finds a received body by its reference, and reads it from where it waits.
type fetcher struct {
	blobs  *objectstore.Client
	puller *direct.Receiver
}

// This file gets a body's bytes from where they wait, and unwraps them.

// trustedSize is the most that is allocated on a reference's word alone.
const trustedSize = 64 << 20

// open returns a reader of o's body, which fails past limit bytes; 0 is no limit.
func (f *fetcher) open(ctx context.Context, o *offloaded, limit int64) (io.ReadCloser, error) {
	var source io.ReadCloser
	if o.remote != nil {
		source = o.remote.Open(ctx, o.wrapped)
	} else if blob, err := f.blobs.Open(ctx, o.ref); err != nil {
		return nil, err
	} else if source = blob; !o.isWrapped() {
		return blob, nil
	}
	var body io.Reader = source
	if o.key != nil {
		body = o.key.Opening(body)
	}
	if o.gzip {
		body = wrap.Decompressing(body)
	}
	return struct {
		io.Reader
		io.Closer
	}{&measuredReader{r: body, size: o.size, limit: limit, mismatch: errWrongSize}, source}, nil
}

// get returns o's whole body.
func (f *fetcher) get(ctx context.Context, o *offloaded, limit int64) ([]byte, error) {
	// Get waits for the commit before it believes a large size.
	if o.remote == nil && !o.isWrapped() && (!o.ref.Uploading || o.size <= trustedSize) {
		return f.blobs.Get(ctx, o.ref)
	}
	body, err := f.open(ctx, o, limit)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	if o.size == unknownSize {
		return io.ReadAll(body)
	}
	// The extra byte lets a read reach the end, where the last checks are made.
	data := make([]byte, 0, min(o.size, trustedSize)+1)
	for {
		n, err := wrap.Fill(body, data[len(data):cap(data)])
		if err != nil {
			return nil, err
		}
		if data = data[:len(data)+n]; len(data) < cap(data) {
			return slices.Clip(data), nil
		}
		data = append(make([]byte, 0, min(o.size, 8*int64(len(data)))+1), data...)
	}
}

var errWrongSize = bus.Errorf(failure.ErrCorrupt, "the body does not have the size that its reference gives")

// A measuredReader counts what r gives, and holds it to a size and a limit.
type measuredReader struct {
	r        io.Reader
	size     int64 // or unknownSize
	mismatch error // reports another size
	limit    int64 // 0 is no limit
	read     int64
}

func (m *measuredReader) Read(p []byte) (int, error) {
	n, err := m.r.Read(p)
	switch m.read += int64(n); {
	case m.size != unknownSize && (m.read > m.size || m.read < m.size && err == io.EOF):
		return 0, m.mismatch
	case m.limit > 0 && m.read > m.limit:
		return 0, bus.Errorf(errTooLarge, "the body is over the receiver's limit of %d bytes: raise it with WithMaxSize", m.limit)
	}
	return n, err
}
