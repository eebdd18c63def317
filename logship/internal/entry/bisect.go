package entry

import (
	"math"
	"time"
)

const (
	// An entry may lie this far from its place, in time and then in bytes, and still
	// be found. Threads take their stamps before they get their turn to write.
	slackTime  = int64(500 * time.Millisecond)
	slackBytes = 16 << 10

	// MaxDisorder is how far back the times of a file may step before they are no
	// longer trusted to say where to look.
	MaxDisorder = int64(time.Minute)

	// wholeRead is the size up to which a file is read rather than bisected.
	wholeRead = 1 << 20
)

// SteppedBack reports whether a time is too far before an earlier entry's for
// the file to count as ordered.
func SteppedBack(earlier, later int64) bool { return later < earlier-MaxDisorder }

// FirstTime returns the first stamp within a megabyte after offset, or 0. It
// moves the Reader.
func (r *Reader) FirstTime(offset int64) int64 {
	r.lineAfter(offset)
	var line Line
	for end := r.Offset() + wholeRead; r.Offset() < end && r.Next(&line); {
		if at := r.parse(&line).time; at != 0 {
			return at
		}
	}
	return 0
}

// lineAfter moves to the first line that starts after offset, or to the start or
// the end of the file if offset is not inside it.
func (r *Reader) lineAfter(offset int64) int64 {
	r.MoveTo(min(max(offset+r.log.Encoding.Padding(max(offset, 0)), r.log.Start), r.log.End))
	if offset > r.log.Start {
		r.lines.Next() // The rest of a line.
	}
	return r.Offset()
}

// Bisect returns the starts of two lines between which lie all the entries from
// since to until. If the stamps that it sees are out of order, that is the whole
// file. The file's end must be known. It moves the Reader.
func (r *Reader) Bisect(since, until int64) (start, end int64, err error) {
	start, end = r.log.Start, r.log.End
	if end-start <= wholeRead || since == 0 && until == math.MaxInt64 {
		return start, end, nil
	}
	// Stamps from all over the file show most clocks that were set back, and files
	// that were put together from others.
	const samples = 16
	var previous int64
	for i := range int64(samples + 1) {
		at := r.FirstTime(start + (end-start-4<<10)*i/samples)
		if at != 0 && SteppedBack(previous, at) {
			return start, end, r.Err()
		}
		previous = max(previous, at)
	}
	if since > 0 {
		low, _ := r.narrow(start, end, since-slackTime)
		start = r.lineAfter(low - slackBytes)
	}
	if until < math.MaxInt64-slackTime {
		_, high := r.narrow(start, end, until+slackTime)
		end = r.lineAfter(high + slackBytes)
	}
	return start, end, r.Err()
}

// narrow brings low and high close to where the entries reach the time t.
func (r *Reader) narrow(low, high, t int64) (int64, int64) {
	for high-low > slackBytes/4 {
		middle := low + (high-low)/2
		switch at := r.FirstTime(middle); {
		case at == 0:
			return low, high
		case at < t:
			low = middle
		default:
			high = middle
		}
	}
	return low, high
}
