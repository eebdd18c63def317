package history

import (
	"encoding/json"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// limits bound what one archive may cost.
type limits struct {
	archive   int64 // bytes, unpacked
	document  int64 // bytes of one entry, as written in the archive
	documents int
}

func defaultLimits() limits {
	return limits{archive: 1 << 30, document: 64 << 20, documents: 1_000_000}
}

const (
	maxID       = 100
	maxPath     = 512
	maxOverview = 1 << 20
	// maxEnd is the last millisecond of the year 9999.
	maxEnd = 253402300799999
)

// overviewID stands where an id would in the path of an overview.
const overviewID = "overview"

func checkID(id string) error {
	foreign := func(r rune) bool {
		return r >= utf8.RuneSelf || (!unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("_.-", r))
	}
	if id == "" || id == "." || id == ".." || id == overviewID || len(id) > maxID || strings.ContainsFunc(id, foreign) {
		return invalid(`%.120q is no id: use 1 to %d letters, digits, "_", "." and "-"`, id, maxID)
	}
	return nil
}

// splitPath takes "/jobs/a/b/c" apart into job a and "/b/c". The rest of an
// overview's path is empty and its id is overviewID.
func splitPath(path string) (s subject, rest string, err error) {
	if len(path) > maxPath {
		return s, "", invalid("path %.60q… is longer than %d bytes", path, maxPath)
	}
	tail, ok := strings.CutPrefix(path, "/jobs/")
	s.typ = Job
	if !ok {
		tail, ok = strings.CutPrefix(path, "/applications/")
		s.typ = Application
	}
	if !ok {
		return s, "", invalid("path %q is outside /jobs/ and /applications/", path)
	}
	if !utf8.ValidString(tail) || strings.ContainsFunc(tail, unicode.IsControl) || strings.Contains(tail, `\`) {
		return s, "", invalid("path %q has a backslash or a character that is not text", path)
	}
	for segment := range strings.SplitSeq(tail, "/") {
		if segment == "" || segment == "." || segment == ".." {
			return s, "", invalid(`path %q has an empty, "." or ".." segment`, path)
		}
	}
	s.id, _, _ = strings.Cut(tail, "/")
	if tail == overviewID {
		return s, "", nil
	}
	return s, tail[len(s.id):], checkID(s.id)
}

// contents checks, document by document, that an archive keeps to one job or
// application, and learns which.
type contents struct {
	limit     int
	documents int
	subject   subject
	overview  json.RawMessage // the one element of the overview's list
	end       time.Time
}

// add admits a document and returns its path below the job or application. An
// overview is kept here instead, and ordinary is false.
func (c *contents) add(path string, document []byte) (rest string, ordinary bool, err error) {
	c.documents++
	if c.documents > c.limit {
		return "", false, invalid("the archive has more than %d documents", c.limit)
	}
	s, rest, err := splitPath(path)
	if err != nil {
		return "", false, err
	}
	ordinary = s.id != overviewID
	if !ordinary {
		if s.id, err = c.readOverview(s.typ, path, document); err != nil {
			return "", false, err
		}
	}
	if c.subject == (subject{}) {
		c.subject = s
	}
	if s != c.subject {
		return "", false, invalid("%q is about %s, but the archive is about %s: an archive describes one job or application", path, s, c.subject)
	}
	return rest, ordinary, nil
}

func (c *contents) readOverview(t Type, path string, document []byte) (id string, err error) {
	if len(document) > maxOverview {
		return "", invalid("%s is larger than %d bytes", path, maxOverview)
	}
	var fields map[string]json.RawMessage
	var list []json.RawMessage
	if json.Unmarshal(document, &fields) != nil || json.Unmarshal(fields[t.plural()], &list) != nil || len(list) != 1 {
		return "", invalid("%s must list exactly one %s under %q", path, t, t.plural())
	}
	var item struct {
		JID string `json:"jid"`
		ID  string `json:"id"`
		End int64  `json:"end-time"`
	}
	if err := json.Unmarshal(list[0], &item); err != nil {
		return "", invalid("%s must give the id as a string and end-time in milliseconds", path)
	}
	id, field := item.JID, "jid"
	if t == Application {
		id, field = item.ID, "id"
	}
	if err := checkID(id); err != nil {
		return "", invalid("%q in %s: %v", field, path, err)
	}
	c.overview = list[0]
	if item.End > 0 && item.End <= maxEnd {
		c.end = time.UnixMilli(item.End).UTC()
	}
	return id, nil
}

// finish checks what can only be known at the end.
func (c *contents) finish() error {
	switch {
	case c.documents == 0:
		return invalid("the archive has no documents")
	case c.overview == nil:
		return invalid("the archive has no /%s/overview", c.subject.typ.plural())
	}
	return nil
}
