package entry

import (
	"bytes"
	"strconv"
	"strings"
	"time"
)

// A clock reads timestamps as Unix nanoseconds.
type clock struct {
	zone     *time.Location // of stamps that name none
	modified time.Time      // the file's time, which gives a year to stamps without one

	// Most stamps are in the same minute as the one before.
	minute     [len("2006-01-02 15:04")]byte
	utc, local int64
}

// fits reports whether p starts like shape, in which 0 stands for a digit and ?
// for any byte.
func fits(p []byte, shape string) bool {
	if len(p) < len(shape) {
		return false
	}
	for i := range len(shape) {
		if c := shape[i]; c != '?' && c != p[i] && (c != '0' || !isDigit(p[i])) {
			return false
		}
	}
	return true
}

func isDigit(c byte) bool { return c-'0' < 10 }

// number reads the digits in p, and passes over padding.
func number(p []byte) (n int) {
	for _, c := range p {
		if isDigit(c) {
			n = 10*n + int(c-'0')
		}
	}
	return n
}

func monthOf(p []byte) int {
	if i := strings.Index("JanFebMarAprMayJunJulAugSepOctNovDec", string(p[:3])); i%3 == 0 {
		return i/3 + 1
	}
	return 0
}

// read returns the time that p starts with and its length, which is 0 if there
// is none. A stamp that does not tell its date has a length and no time.
func (c *clock) read(p []byte) (at int64, n int) {
	const iso = len(c.minute)
	if len(p) >= iso+3 && c.utc != 0 && [iso]byte(p) == c.minute && p[iso] == ':' && isDigit(p[iso+1]) && isDigit(p[iso+2]) {
		return c.finish(p, iso+1)
	}
	var year, month, day int
	switch {
	case fits(p, "0000?00?00?00:00:00") && !isDigit(p[4]):
		c.setMinute(number(p[:4]), number(p[5:7]), number(p[8:10]), p[11:])
		c.minute = [iso]byte(p)
		return c.finish(p, iso+1)
	case fits(p, "00?????0000?00:00:00"): // Access logs and Tomcat.
		year, month, day, n = number(p[7:11]), monthOf(p[3:]), number(p[:2]), 12
	case fits(p, "??? ?0 00:00:00"): // Syslog.
		month, day, n = monthOf(p), number(p[4:6]), 7
	case fits(p, "?0000 00:00:00") && glogLevel(p[0]) != Other:
		month, day, n = number(p[1:3]), number(p[3:5]), 6
	case fits(p, "?00000000 00:00:00") && glogLevel(p[0]) != Other:
		year, month, day, n = number(p[1:5]), number(p[5:7]), number(p[7:9]), 10
	case fits(p, "00:00:00"):
		return 0, len("00:00:00")
	case fits(p, "00/00/00 00:00:00"), fits(p, "00?00?0000 00:00:00"): // The order of day and month is not known.
		return 0, bytes.IndexByte(p, ':') + len(":00:00")
	}
	if month == 0 {
		return 0, 0
	}
	if year == 0 {
		// Take the latest year that does not put the line after its file's last change.
		limit := c.modified.AddDate(0, 0, 2)
		year = limit.Year()
		if month*32+day > int(limit.Month())*32+limit.Day() {
			year--
		}
	}
	c.setMinute(year, month, day, p[n:])
	c.minute[0] = 0
	return c.finish(p, n+len("15:04:"))
}

func (c *clock) setMinute(year, month, day int, hourAndMinute []byte) {
	hour, minute := number(hourAndMinute[:2]), number(hourAndMinute[3:5])
	c.utc, c.local = 0, 0
	if year >= 1971 && year <= 2200 && month >= 1 && month <= 12 && day >= 1 && day <= 31 && hour < 24 && minute < 60 {
		c.utc = time.Date(year, time.Month(month), day, hour, minute, 0, 0, time.UTC).UnixNano()
		c.local = time.Date(year, time.Month(month), day, hour, minute, 0, 0, c.zone).UnixNano()
	}
}

var nanosPerUnit = [...]int64{1e9, 1e8, 1e7, 1e6, 1e5, 1e4, 1e3, 100, 10, 1}

// finish reads the seconds at p[i:], and any fraction and zone after them.
func (c *clock) finish(p []byte, i int) (at int64, n int) {
	at, n = int64(p[i]-'0')*1e10+int64(p[i+1]-'0')*1e9, i+2
	if n+1 < len(p) && (p[n] == '.' || p[n] == ',') && isDigit(p[n+1]) {
		fraction, digits := int64(0), 0
		for n++; n < len(p) && isDigit(p[n]); n++ {
			if digits < 9 {
				fraction, digits = 10*fraction+int64(p[n]-'0'), digits+1
			}
		}
		at += fraction * nanosPerUnit[digits]
	}
	if c.utc == 0 {
		return 0, n
	}
	if offset, length := zoneOf(p[n:]); length > 0 {
		return c.utc + at - offset, n + length
	}
	return c.local + at, n
}

// zoneOf returns the offset that p starts with and its length, or 0 for none.
func zoneOf(p []byte) (offset int64, n int) {
	if len(p) > 0 && p[0] == 'Z' {
		return 0, 1
	}
	if len(p) > 0 && p[0] == ' ' {
		p, n = p[1:], 1
	}
	if len(p) < 3 {
		return 0, 0
	}
	switch p[0] {
	case 'U', 'G':
		if fits(p, "UTC") || fits(p, "GMT") {
			return 0, n + 3
		}
	case '+', '-':
		length := 0
		for _, shape := range [...]string{"?00", "?0000", "?00:00"} {
			if fits(p, shape) && (len(p) == len(shape) || !isDigit(p[len(shape)])) {
				length = len(shape)
			}
		}
		if length == 0 || number(p[1:3]) > 14 {
			break
		}
		offset = int64(number(p[1:3])*60+number(p[3:length])) * int64(time.Minute)
		if p[0] == '-' {
			offset = -offset
		}
		return offset, n + length
	}
	return 0, 0
}

// readField reads the value of a time field: a stamp, or a Unix time in seconds,
// milliseconds, microseconds or nanoseconds.
func (c *clock) readField(value []byte) int64 {
	if at, n := c.read(value); n > 0 {
		return at
	}
	whole, fraction, _ := strings.Cut(string(value), ".")
	if len(whole)%3 != 1 || len(whole) < 10 || len(whole) > 19 {
		return 0
	}
	at, err := strconv.ParseInt((whole + fraction + "000000000")[:19], 10, 64)
	if err != nil {
		return 0
	}
	return max(at, 0)
}
