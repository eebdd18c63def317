package wrap

import (
	"bytes"
	"errors"
	"io"

	"github.com/klauspost/compress/gzip"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/rpcoffload/internal/failure"
)

func newGzipWriter(w io.Writer) *gzip.Writer {
	zw, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // Only an unknown level fails.
	return zw
}

// Compress returns body as a gzip stream.
func Compress(body []byte) []byte {
	var out bytes.Buffer
	zw := newGzipWriter(&out)
	_, _ = zw.Write(body) // A buffer takes every write.
	_ = zw.Close()
	return out.Bytes()
}

// Compressing returns a reader of what r gives, as a gzip stream.
func Compressing(r io.Reader) io.Reader {
	c := &compressor{r: r, block: make([]byte, segment)}
	c.zw = newGzipWriter(&c.out)
	return c
}

type compressor struct {
	r     io.Reader
	block []byte
	zw    *gzip.Writer
	out   bytes.Buffer
	err   error // what follows out
}

func (c *compressor) Read(p []byte) (int, error) {
	for c.out.Len() == 0 && c.err == nil {
		var n int
		n, c.err = c.r.Read(c.block)
		_, _ = c.zw.Write(c.block[:n]) // A buffer takes every write.
		if c.err == io.EOF {           //nolint:errorlint // Only a bare EOF is the end.
			_ = c.zw.Close()
		}
	}
	if c.out.Len() == 0 {
		return 0, c.err
	}
	return c.out.Read(p)
}

// Decompressing returns a reader of the body whose gzip stream r gives.
func Decompressing(r io.Reader) io.Reader { return &decompressor{source: watchedReader{r: r}} }

type decompressor struct {
	source watchedReader
	zr     *gzip.Reader
}

func (d *decompressor) Read(p []byte) (n int, err error) {
	if d.zr == nil {
		if d.zr, err = gzip.NewReader(&d.source); errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
	}
	if err == nil {
		n, err = d.zr.Read(p)
	}
	switch {
	case d.source.failure != nil:
		return n, d.source.failure
	case err != nil && err != io.EOF: //nolint:errorlint // Only a bare EOF is the end.
		return n, bus.Errorf(failure.ErrCorrupt, "the body does not decompress: %v", err)
	}
	return n, err
}

// A watchedReader remembers a failure of r, which is not the gzip stream's fault.
type watchedReader struct {
	r       io.Reader
	failure error
}

func (w *watchedReader) Read(p []byte) (int, error) {
	n, err := w.r.Read(p)
	if err != nil && err != io.EOF {
		w.failure = err
	}
	return n, err
}
