package rpcoffload

import (
	"cmp"
	"context"
	"io"
	"io/fs"
	"sync"

	"github.com/blobbus/blobbus/objectstore"
)

// An offloaded is one receiver's claim on a body in the store. It decides when
// the one acknowledgement goes out: when it is wanted and nothing is reading.
type offloaded struct {
	ref         objectstore.Ref
	ackWhenRead bool

	mu      sync.Mutex
	reads   int
	wanted  bool
	acked   bool
	failure error // of the last read
}

func (o *offloaded) beginRead() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.reads++
}

// endRead reports whether to acknowledge now.
func (o *offloaded) endRead(err error) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.reads--
	o.failure = err
	o.wanted = o.wanted || o.ackWhenRead
	return o.due()
}

// requestAck reports whether to acknowledge now.
func (o *offloaded) requestAck() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.wanted = true
	return o.due()
}

func (o *offloaded) due() bool {
	due := o.wanted && o.reads == 0 && !o.acked
	o.acked = o.acked || due
	return due
}

func (o *offloaded) done() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.acked
}

func (o *offloaded) readFailure() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.failure
}

// A bodyReader streams an offloaded body. It lets go of the blob at the end or
// the first error, so that a forgotten Close does not keep it. Close may come
// during a Read, as it does from net/http.
type bodyReader struct {
	blob   *objectstore.Reader
	cancel context.CancelFunc
	finish func(n int64, err error) error

	mu     sync.Mutex
	read   int64
	ending error // what reads return from now on
}

func (r *bodyReader) Read(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ending != nil {
		return 0, r.ending
	}
	n, err := r.blob.Read(p)
	r.read += int64(n)
	if err == io.EOF { //nolint:errorlint // Only a bare EOF is the end.
		r.end(nil, io.EOF)
	} else if err != nil {
		r.end(err, nil)
	}
	return n, r.ending
}

// WriteTo spares io.Copy a buffer.
func (r *bodyReader) WriteTo(w io.Writer) (n int64, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ending == nil {
		sink := &watchedWriter{Writer: w}
		n, err = r.blob.WriteTo(sink)
		if r.read += n; sink.failed {
			return n, err // The body is not at fault.
		}
		r.end(err, io.EOF)
	}
	if r.ending == io.EOF { //nolint:errorlint // Only a bare EOF is the end.
		return n, nil
	}
	return n, r.ending
}

func (r *bodyReader) Close() error {
	r.cancel()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ending == nil {
		r.end(nil, fs.ErrClosed)
	}
	return nil
}

// end finishes the read. Later reads return the failure, or else normal.
func (r *bodyReader) end(failure, normal error) {
	_ = r.blob.Close()
	r.cancel()
	r.ending = cmp.Or(r.finish(r.read, failure), normal)
}

type watchedWriter struct {
	io.Writer
	failed bool
}

func (w *watchedWriter) Write(p []byte) (int, error) {
	n, err := w.Writer.Write(p)
	w.failed = err != nil || n < len(p)
	return n, err
}
