package typescript_test

import (
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

// A link carries a peer's connection to NATS, and can break it in mid-transfer.
type link struct {
	url      string
	up, down fuse
}

// A fuse holds how many more bytes may pass before the connection breaks. At
// zero or below it lets everything through.
type fuse struct{ atomic.Int64 }

type fusedReader struct {
	io.Reader
	fuse *fuse
}

func (r fusedReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if r.fuse.Load() > 0 && r.fuse.Add(-int64(n)) <= 0 {
		return 0, io.ErrClosedPipe
	}
	return n, err
}

func newLink(t *testing.T, url string) *link {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	l := &link{url: "nats://" + listener.Addr().String()}
	carry := func(to, from net.Conn, f *fuse) {
		_, _ = io.Copy(to, fusedReader{from, f})
		to.Close()
		from.Close()
	}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", strings.TrimPrefix(url, "nats://"))
			if err != nil {
				client.Close()
				continue
			}
			go carry(server, client, &l.up)
			go carry(client, server, &l.down)
		}
	}()
	return l
}
