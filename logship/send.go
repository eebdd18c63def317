package logship

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/blobbus/blobbus/objectstore"
)

// A download travels as a run of blobs, each uploaded while the viewer reads
// the one before. Its first byte comes at once, and the store never needs room
// for the whole file.
const (
	segmentSize    = 16 << 20
	minSegmentSize = 64 << 10

	// sharedSegments is how many stay behind a viewer, for others to share.
	sharedSegments = 16

	// downloadLinger is how long they stay after a finished download.
	downloadLinger = 2 * time.Second

	// A download that finds the store full pauses, and tries a smaller segment.
	// If what fills the store may be the segments that it has just released, it
	// tries the smallest fullTries times.
	fullPause = 100 * time.Millisecond
	fullTries = 100
)

// sectionOf resolves a query's range. A negative offset counts from the end.
func sectionOf(src *source, q *query) *section {
	s := &section{File: src.File, Offset: min(q.Offset, src.Size), Format: src.encoding().String()}
	if src.gzip != nil {
		s.Format = "gzip"
	}
	if q.Offset < 0 {
		s.Offset = max(src.Size+q.Offset, 0)
	}
	s.Length = src.Size - s.Offset
	if q.Length != nil && *q.Length >= 0 {
		s.Length = min(s.Length, *q.Length)
	}
	mark, _ := markAt(src.raw, src.Start+src.Size)
	s.Version = fmt.Sprintf("%x-%x-%x", src.Start+src.Size, src.ModTime.UnixNano(), mark^src.buffer)
	return s
}

// sendFile sends the bytes that the file had when it was opened, however it
// grows or is renamed meanwhile.
func sendFile(ctx context.Context, logs shelf, store *uploads, q *query, out sink) error {
	src, err := openLog(ctx, logs, q)
	if err != nil {
		return err
	}
	defer src.close()
	end := src.Start + src.Size
	mark, whole := markAt(src.raw, end)
	part := sectionOf(src, q)
	if err := out.emit(result{Section: part, Last: part.Length == 0}); err != nil || part.Length == 0 {
		return err
	}

	var held []*upload
	keep := func(n int, linger time.Duration) {
		for ; len(held) > n; held = held[1:] {
			store.drop(held[0], linger)
		}
	}
	defer keep(0, 0)
	size, behind, tries := store.segmentSize.Load(), sharedSegments, 0
	for offset, left := src.Start+part.Offset, part.Length; left > 0; {
		length := min(size, left)
		key := fmt.Sprint(part.Version, offset, length, " ", src.Name)
		up, err := store.share(ctx, key, src.Name, &unchanged{io.NewSectionReader(src.raw, offset, length), func() bool {
			now, ok := markAt(src.raw, end)
			return src.file == nil || whole && ok && now == mark
		}})
		if errors.Is(err, objectstore.ErrFull) && (size > minSegmentSize || tries > 0) {
			// Make do with less. Asking for the next result shows that the viewer
			// has done with all that it was given.
			size, behind, tries = max(size/4, minSegmentSize), 1, tries-1
			if err := out.emit(result{}); err != nil {
				return err
			}
			keep(0, 0)
			if err := sleep(ctx, fullPause); err != nil {
				return err
			}
			continue
		}
		if errors.Is(err, objectstore.ErrChanged) {
			err = errorf(objectstore.ErrChanged, "%q was truncated during the download: ask for it again", src.Name)
		}
		if err != nil {
			// The viewer may not have read the last segment yet. Were that released
			// now, it would learn of a missing blob rather than of the cause.
			return cmp.Or(out.emit(result{}), err)
		}
		held, tries = append(held, up), fullTries
		offset, left = offset+length, left-length
		if err := out.emit(result{Segment: up.ref, Last: left == 0}); err != nil {
			return err
		}
		keep(behind, 0)
	}
	<-ctx.Done()
	keep(0, downloadLinger)
	return nil
}

// unchanged fails a read after which the file no longer ends as it did, so
// that bytes from before and after a truncation are never stored as one.
type unchanged struct {
	section *io.SectionReader
	intact  func() bool
}

func (u *unchanged) Read(p []byte) (int, error) {
	n, err := u.section.Read(p)
	if !u.intact() {
		return 0, objectstore.ErrChanged
	}
	return n, err
}

func (u *unchanged) Seek(offset int64, whence int) (int64, error) {
	return u.section.Seek(offset, whence)
}
