package files

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/blobbus/blobbus/logship/internal/text"
	"github.com/blobbus/blobbus/logship/internal/wire"
)

// A rotation is told by a small count, a date or a Unix time. Any other number
// is more likely the port or the id of another process.
const (
	countPattern = `\d{1,3}`
	datePattern  = `(20\d\d[._-]?[01]\d([._-]?[0-3]\d[\dTZ:._-]*)?|1\d{9}(\d{3})?)`
)

var (
	rotationSuffix = regexp.MustCompile(`^([._-](` + countPattern + `|` + datePattern + `|old|bak))?$`)
	// "worker-1.log" is more likely another worker's log than a rotation of
	// "worker.log", so a hyphen must lead to a date.
	rotationInfix = regexp.MustCompile(`^(\.` + countPattern + `|[._-]` + datePattern + `)$`)
)

// isRotationOf reports whether name is what the log live is called after a
// rotation, such as app.log.1, app.log-20260102.gz or app-2026-01-02.log.
func isRotationOf(live, name string) bool {
	plain := text.PlainName(name)
	if suffix, ok := strings.CutPrefix(plain, live); ok {
		return name != live && rotationSuffix.MatchString(suffix)
	}
	ext := path.Ext(live)
	infix, hasStem := strings.CutPrefix(plain, strings.TrimSuffix(live, ext))
	infix, hasExt := strings.CutSuffix(infix, ext)
	return hasStem && hasExt && (rotationInfix.MatchString(infix) || plain != name && rotationSuffix.MatchString(infix))
}

// LogOf returns the name that a file had before it was rotated, which is its
// own if it has not been.
func LogOf(name string) string {
	plain := text.PlainName(name)
	for i := strings.LastIndexByte(plain, '/') + 2; i < len(plain); i++ {
		if !strings.Contains("._-", plain[i:i+1]) {
			continue
		}
		// "worker-1" is no rotation of "worker", as "app.log-1" is of "app.log".
		if live := plain[:i]; isRotationOf(live, name) && (plain[i] == '.' || path.Ext(live) != "" || rotationInfix.MatchString(plain[i:])) {
			return live
		}
		if live := plain[:i] + path.Ext(plain); live != plain && isRotationOf(live, name) {
			return live
		}
	}
	return plain
}

// CompareAge orders the files of one log from the oldest to the live one. Where
// the clock cannot tell, a higher count is older, and a later date newer.
func CompareAge(live string, a, b wire.File) int {
	switch {
	case a.Name == b.Name:
		return 0
	case a.Name == live:
		return 1
	case b.Name == live:
		return -1
	}
	x, y := text.PlainName(a.Name), text.PlainName(b.Name)
	if len(x)-len(live) > len(".999") {
		return cmp.Or(a.ModTime.Compare(b.ModTime), strings.Compare(x, y))
	}
	return cmp.Or(a.ModTime.Compare(b.ModTime), len(y)-len(x), strings.Compare(y, x))
}

// A Log is a file and its rotations, oldest first.
type Log struct {
	Name  string
	Files []wire.File
}

// Select returns the logs that a query's File names, in the order of their
// names, and what the listing skipped of them. File is a name, a glob, or empty
// for every file.
func Select(all wire.Listing, pattern string, withRotations bool) (logs []Log, skipped []wire.Batch) {
	isName := slices.ContainsFunc(all.Files, func(f wire.File) bool { return f.Name == pattern })
	matches := func(name string) bool {
		ok, _ := path.Match(pattern, name) // A bad pattern matches nothing.
		return pattern == "" || name == pattern || ok && !isName
	}
	byLog := map[string][]wire.File{}
	for _, file := range all.Files {
		if log := LogOf(file.Name); matches(file.Name) || withRotations && matches(log) {
			byLog[log] = append(byLog[log], file)
		}
	}
	for name, files := range byLog {
		slices.SortFunc(files, func(a, b wire.File) int { return CompareAge(name, a, b) })
		logs = append(logs, Log{name, files})
	}
	slices.SortFunc(logs, func(a, b Log) int { return strings.Compare(a.Name, b.Name) })
	for _, skip := range all.Skipped {
		isFolder := skip.Name == "" || strings.HasSuffix(skip.Name, "/")
		if matches(skip.Name) || isFolder && (skip.Name == "" || strings.Contains(pattern, "/") && !isName) {
			skipped = append(skipped, wire.Batch{File: wire.File{Name: skip.Name, LastWords: skip.LastWords}, Notice: wire.Skipped, Reason: skip.Reason})
		}
	}
	return logs, skipped
}
