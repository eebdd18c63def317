package terminal

import (
	"errors"
	"io"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"
)

const progressInterval = 100 * time.Millisecond

// Progress draws a transfer on stderr if that is a terminal. The total is -1
// when unknown. Call finish, which clears the bar, before printing a result.
func (s Streams) Progress(label string) (update func(done, total int64), finish func()) {
	if !IsTerminal(s.Stderr) {
		return func(int64, int64) {}, func() {}
	}
	var (
		mu       sync.Mutex
		bar      *progressbar.ProgressBar
		finished bool
	)
	update = func(done, total int64) {
		mu.Lock()
		defer mu.Unlock()
		if finished || total == 0 {
			return
		}
		if bar == nil {
			bar = progressbar.NewOptions64(total,
				progressbar.OptionSetWriter(s.Stderr),
				progressbar.OptionSetDescription(Printable(label)),
				progressbar.OptionShowBytes(true),
				progressbar.OptionUseIECUnits(true),
				progressbar.OptionShowCount(),
				progressbar.OptionSetWidth(20),
				progressbar.OptionSetSpinnerChangeInterval(0),
				progressbar.OptionThrottle(progressInterval),
				progressbar.OptionClearOnFinish(),
			)
			_ = bar.RenderBlank() // starts the clock, so that the first rate is a real one
		}
		_ = bar.Set64(done)
	}
	finish = func() {
		mu.Lock()
		defer mu.Unlock()
		if bar != nil && !finished {
			_ = bar.Clear()
		}
		finished = true
	}
	return update, finish
}

// A meteredBody reports how far a body has been read. It can seek if its
// source can, which lets the store measure a file and read it again.
type meteredBody struct {
	source      io.Reader
	done, total int64
	update      func(done, total int64)
	ended       func(size int64)
}

type seekableBody struct{ *meteredBody }

// MeterBody wraps source, whose size is total, or -1 if that is not known yet.
// It calls ended, unless that is nil, at the end of the body.
func MeterBody(source io.Reader, total int64, update func(done, total int64), ended func(size int64)) io.Reader {
	body := &meteredBody{source: source, total: total, update: update, ended: ended}
	if _, ok := source.(io.Seeker); ok {
		return seekableBody{body}
	}
	return body
}

func (b *meteredBody) Read(p []byte) (int, error) {
	n, err := b.source.Read(p)
	b.done += int64(n)
	b.update(b.done, b.total)
	if errors.Is(err, io.EOF) && b.ended != nil {
		b.ended(b.done)
	}
	return n, err
}

func (b seekableBody) Seek(offset int64, whence int) (int64, error) {
	at, err := b.source.(io.Seeker).Seek(offset, whence)
	b.done = at
	if whence == io.SeekEnd {
		b.total = at - offset
	}
	return at, err
}

// PrintBody copies size bytes of body to stdout, with progress. A terminal gets
// only text.
func (s Streams) PrintBody(body io.Reader, size int64) (int64, error) {
	switch {
	case IsTerminal(s.Stdout):
		return io.Copy(TextOnly(s.Stdout, `send them to a file, or add "| cat" to print them anyway`), body)
	case !IsTerminal(s.Stderr):
		return io.Copy(s.Stdout, body)
	}
	update, finish := s.Progress("receiving")
	defer finish()
	return io.Copy(s.Stdout, MeterBody(body, size, update, nil))
}
