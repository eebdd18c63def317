package text

import (
	"context"
	"errors"
	"io"
)

// Back returns where the last n lines before end start. It looks back at most
// reach bytes; if that is too little it returns the earliest line start that it
// saw, or else the offset where it gave up.
//
// It reads spans that grow, each of them forwards: a plain file is read little
// further than the answer, and a packed one is unpacked only a few times.
func (l Log) Back(ctx context.Context, end int64, n int, reach int64) (int64, error) {
	if n <= 0 {
		return end, nil
	}
	enc := l.Encoding
	floor := max(l.Start, enc.align(end-reach+enc.unit()-1))
	earliest := floor
	// The last line's own ending does not start a line.
	high := enc.align(max(end-1, 0))
	for span := int64(16 << 10); high > floor; span *= 4 {
		low := max(floor, high-span)
		count := 0
		err := l.lineEnds(ctx, low, high, func(offset int64) bool {
			if count++; count == 1 {
				earliest = offset
			}
			return true
		})
		if err != nil {
			return 0, err
		}
		if count >= n {
			err := l.lineEnds(ctx, low, high, func(offset int64) bool {
				earliest = offset
				count--
				return count >= n
			})
			return earliest, err
		}
		n, high = n-count, low
	}
	if floor == l.Start {
		return floor, nil
	}
	return earliest, nil
}

// lineEnds passes on the offset after each newline between low and high.
func (l Log) lineEnds(ctx context.Context, low, high int64, each func(int64) (more bool)) error {
	buf := make([]byte, min(high-low, steadyRead))
	for ; low < high && ctx.Err() == nil; low += int64(len(buf)) {
		n, err := l.Bytes.ReadAt(buf[:min(int64(len(buf)), high-low)], low)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		for i := 0; ; {
			length := l.Encoding.lineLength(buf[i:n])
			if length == 0 {
				break
			}
			if i += length; !each(low + int64(i)) {
				return nil
			}
		}
	}
	return ctx.Err()
}

// LineStart returns where the line that offset lies in starts. Inside a line
// longer than MaxLine, any offset is a start. End must be known.
func (l Log) LineStart(ctx context.Context, offset int64) (int64, error) {
	offset = l.Encoding.align(min(max(offset, l.Start), l.End))
	start, err := l.Back(ctx, offset+1, 1, MaxLine)
	if err != nil || start == offset {
		return start, err
	}
	s := l.Scan(start)
	if line, _ := s.Next(); line.Split {
		return offset, nil
	}
	return start, s.Err()
}
