package wire

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/blobbus/blobbus/logship/internal/entry"
)

// Levels names each [entry.Level], from the least grave to the most.
var Levels = [...]string{entry.Other: "other", entry.Debug: "debug", entry.Info: "info", entry.Warn: "warn", entry.Error: "error"}

// LevelsFrom returns a level and those that are graver.
func LevelsFrom(lowest string) []string {
	if i := slices.Index(Levels[:], lowest); i >= 0 {
		return Levels[i:]
	}
	return []string{lowest} // Check refuses it.
}

// Forever is the end of a range of time that has none.
const Forever = math.MaxInt64

// Timed reports whether the query has a range of time.
func (q *Query) Timed() bool { return q.Since != "" || q.Until != "" }

// Filtered reports whether the query picks entries by their time or level.
func (q *Query) Filtered() bool { return q.Timed() || len(q.Levels) > 0 }

// Pin turns times such as "10m" into dates, so that every worker and every
// later session of the query gets the same range.
func (q *Query) Pin(now time.Time) {
	for _, bound := range []*string{&q.Since, &q.Until} {
		if age, ok := parseAge(*bound); ok {
			*bound = now.Add(-age).UTC().Format(time.RFC3339Nano)
		}
	}
}

// Range returns the query's range of time in Unix nanoseconds, without its end.
// A time that names no zone is in the zone of now.
func (q *Query) Range(now time.Time) (since, until int64, err error) {
	// A time of day is the latest such time, or for the end of a range, the first
	// such time after its start.
	day := now.AddDate(0, 0, -1)
	until = Forever
	if q.Since != "" {
		if day, err = parseTime(q.Since, now, day); err != nil {
			return 0, 0, err
		}
		since = nanos(day)
	}
	if q.Until != "" {
		end, err := parseTime(q.Until, now, day)
		if err != nil {
			return 0, 0, err
		}
		until = nanos(end)
	}
	return since, until, nil
}

// nanos keeps to the years that UnixNano can express.
func nanos(t time.Time) int64 { return int64(max(t.Sub(time.Unix(0, 0)), 0)) }

func parseAge(s string) (time.Duration, bool) {
	if days, ok := strings.CutSuffix(s, "d"); ok {
		n, err := strconv.ParseUint(days, 10, 16)
		return time.Duration(n) * 24 * time.Hour, err == nil
	}
	age, err := time.ParseDuration(s)
	return age, err == nil && age >= 0
}

// parseTime takes a time of day for the first such time after the given one.
func parseTime(s string, now, after time.Time) (time.Time, error) {
	if age, ok := parseAge(s); ok {
		return now.Add(-age), nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.ParseInLocation(layout, strings.Replace(s, " ", "T", 1), now.Location()); err == nil {
			return t, nil
		}
	}
	for _, layout := range []string{"15:04", time.TimeOnly, "15:04Z07:00", "15:04:05Z07:00"} {
		if t, err := time.ParseInLocation(layout, s, now.Location()); err == nil {
			year, month, day := after.In(t.Location()).Date()
			if t = time.Date(year, month, day, t.Hour(), t.Minute(), t.Second(), t.Nanosecond(), t.Location()); !t.After(after) {
				t = t.AddDate(0, 0, 1)
			}
			return t, nil
		}
	}
	return now, Invalidf("%.40q is not a time: use an age such as 10m, a time of day such as 14:02, or a date such as 2026-01-02T14:02:00Z", s)
}

func (q *Query) checkFilter() error {
	for _, level := range q.Levels {
		if !slices.Contains(Levels[:], level) {
			return Invalidf("%.40q is not a level: use error, warn, info, debug or other", level)
		}
	}
	since, until, err := q.Range(time.Now())
	if err == nil && since >= until {
		return Invalidf("the range of time is empty: make it end after it starts")
	}
	return err
}
