package files

import (
	"context"
	"errors"
	"fmt"

	"github.com/blobbus/blobbus/logship/internal/wire"
)

// A Snapshot is the exact bytes that a file had when it was opened, however it
// grows or is renamed meanwhile.
type Snapshot struct {
	wire.Section
	src  *source
	mark uint32 // of the file's last bytes
}

// OpenSnapshot resolves a query's file and range. A negative offset counts from
// the end. The caller closes the snapshot.
func OpenSnapshot(ctx context.Context, logs Logs, q *wire.Query) (*Snapshot, error) {
	src, err := openLog(ctx, logs, q)
	if err != nil {
		return nil, err
	}
	s := &Snapshot{src: src}
	s.File, s.Offset, s.Format = src.File, min(q.Offset, src.Size), src.charset().String()
	if src.packed != nil {
		s.Format = src.packed.Name
	}
	if q.Offset < 0 {
		s.Offset = max(src.Size+q.Offset, 0)
	}
	s.Length = src.Size - s.Offset
	if q.Length != nil && *q.Length >= 0 {
		s.Length = min(s.Length, *q.Length)
	}
	s.mark, _ = markAt(src.raw, src.Start+src.Size)
	s.Version = fmt.Sprintf("%x-%x-%x", src.Start+src.Size, src.ModTime.UnixNano(), s.mark^src.buffer)
	return s, nil
}

// ReadAt reads at an offset in the file. It fails with ErrChanged if the file
// no longer ends as it did, so that bytes from before and after a truncation
// are never taken for one file.
func (s *Snapshot) ReadAt(p []byte, offset int64) (int, error) {
	n, err := s.src.raw.ReadAt(p, s.src.Start+offset)
	if mark, ok := markAt(s.src.raw, s.src.Start+s.src.Size); s.src.file != nil && (!ok || mark != s.mark) {
		return 0, ErrChanged
	}
	return n, err
}

// ErrChanged means that a file was truncated while it was being read.
var ErrChanged = errors.New("the file was truncated")

// Close closes the file.
func (s *Snapshot) Close() { s.src.close() }
