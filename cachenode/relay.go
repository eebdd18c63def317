package cachenode

import (
	"io"
)

// A download has at most so many buffers of this size on their way to the disk.
const (
	relayBuffers = 3
	relayBytes   = 1 << 20
)

// relay copies r, which has size bytes, to w. It writes from a goroutine of its
// own, so that the disk works while the next chunk is received and hashed.
func relay(w io.Writer, r io.Reader, size int64) (written int64, err error) {
	free, full := make(chan []byte, relayBuffers), make(chan []byte, relayBuffers)
	for i := int64(0); i < relayBuffers && i*relayBytes <= size; i++ {
		free <- make([]byte, min(size+1, relayBytes))
	}
	var writeErr error
	go func() {
		defer close(free) // stops the reading
		for data := range full {
			var n int
			n, writeErr = w.Write(data)
			if written += int64(n); writeErr != nil {
				return
			}
			free <- data[:cap(data)]
		}
	}()
	for buffer := range free {
		var n int
		n, err = r.Read(buffer)
		if n > 0 || err == nil {
			full <- buffer[:n]
		}
		if err != nil {
			break
		}
	}
	close(full)
	for range free { // until the writing has ended
	}
	if writeErr != nil || err == io.EOF { //nolint:errorlint // A wrapped EOF is a broken connection.
		err = writeErr
	}
	return written, err
}
