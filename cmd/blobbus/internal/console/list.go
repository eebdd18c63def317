package console

import (
	"cmp"
	"iter"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/blobbus/blobbus/objectstore"
)

const (
	// The number of blobs or names in one answer.
	defaultPage = 100
	maxPage     = 1000
	// maxOffset bounds the blobs that a sorted listing keeps in memory.
	maxOffset = 20_000
)

// A blobPage is one answer to GET /blobs. In key order, Next is the "after" of the
// next page.
type blobPage struct {
	Blobs []objectstore.Info `json:"blobs"`
	More  bool               `json:"more,omitempty"`
	Next  string             `json:"next,omitempty"`
}

// A listing is what GET /blobs asks for.
type listing struct {
	opts                     []objectstore.ListOption
	onlyFolders, folderFiles bool
	order                    func(a, b objectstore.Info) int // nil for key order
	offset, limit            int
}

func (s *storeRoutes) list(w http.ResponseWriter, r *http.Request) error {
	l, err := parseListing(r.URL.Query())
	if err != nil {
		return err
	}
	blobs, err := l.first(s.blobs.List(r.Context(), l.opts...), l.offset+l.limit+1)
	if err != nil {
		return err
	}
	page := blobPage{Blobs: blobs[min(l.offset, len(blobs)):]}
	if page.More = len(page.Blobs) > l.limit; page.More {
		if page.Blobs = page.Blobs[:l.limit]; l.order == nil {
			page.Next = page.Blobs[l.limit-1].Key.String()
		}
	}
	writeJSON(w, http.StatusOK, page)
	return nil
}

// first returns the first n of the wanted blobs, and never has more than twice as
// many in memory.
func (l listing) first(all iter.Seq2[objectstore.Info, error], n int) ([]objectstore.Info, error) {
	blobs := []objectstore.Info{}
	trim := func() {
		if l.order != nil {
			slices.SortStableFunc(blobs, l.order) // Equal ones stay in key order.
		}
		blobs = blobs[:min(n, len(blobs))]
	}
	for info, err := range all {
		if err != nil {
			return nil, err
		}
		if l.onlyFolders && info.Folder == nil || !l.folderFiles && info.OnlyInFolders() {
			continue
		}
		if blobs = append(blobs, info); l.order == nil && len(blobs) == n {
			break
		}
		if len(blobs) == 2*n {
			trim()
		}
	}
	trim()
	return blobs, nil
}

func parseListing(query url.Values) (l listing, err error) {
	l.opts = []objectstore.ListOption{objectstore.LabelLike(query.Get("label")), objectstore.NameLike(query.Get("name")), objectstore.Matching(query.Get("q"))}
	if job := query.Get("job"); job != "" {
		l.opts = append(l.opts, objectstore.InJob(job))
	}
	switch kind := objectstore.Kind(query.Get("kind")); kind {
	case "":
	case "folder":
		l.onlyFolders = true
	case objectstore.Artifact, objectstore.Message, objectstore.Log:
		l.opts = append(l.opts, objectstore.OfKind(kind))
	default:
		return l, invalid("kind %q is not artifact, folder, message or log", kind)
	}
	if text := query.Get("after"); text != "" {
		after, err := objectstore.ParseKey(text)
		if err != nil {
			return l, err
		}
		l.opts = append(l.opts, objectstore.After(after))
	}
	var errs [4]error
	l.order, errs[0] = parseOrder(query.Get("sort"))
	l.folderFiles, errs[1] = boolean(query, "folder_files", true)
	l.offset, errs[2] = number(query, "offset", 0, 0, maxOffset)
	l.limit, errs[3] = number(query, "limit", defaultPage, 1, maxPage)
	return l, cmp.Or(errs[:]...)
}

func parseOrder(text string) (order func(a, b objectstore.Info) int, err error) {
	field, descending := strings.CutPrefix(text, "-")
	switch {
	case text == "":
	case field == "label":
		order = func(a, b objectstore.Info) int {
			return cmp.Compare(strings.ToLower(a.Label), strings.ToLower(b.Label))
		}
	case field == "size":
		order = func(a, b objectstore.Info) int { return cmp.Compare(shownSize(a), shownSize(b)) }
	case field == "created":
		order = func(a, b objectstore.Info) int { return a.Created.Compare(b.Created) }
	default:
		return nil, invalid("sort %q is not label, size or created, with or without a leading -", text)
	}
	if ascending := order; descending {
		order = func(a, b objectstore.Info) int { return ascending(b, a) }
	}
	return order, nil
}

func shownSize(info objectstore.Info) int64 {
	if info.Folder != nil {
		return info.Folder.Bytes
	}
	return info.Size
}

func number(query url.Values, name string, absent, least, most int) (int, error) {
	text := cmp.Or(query.Get(name), strconv.Itoa(absent))
	n, err := strconv.Atoi(text)
	if err != nil || n < least || n > most {
		return 0, invalid("%s %q is not a number from %d to %d", name, text, least, most)
	}
	return n, nil
}

func boolean(query url.Values, name string, absent bool) (bool, error) {
	text := cmp.Or(query.Get(name), strconv.FormatBool(absent))
	if text != "true" && text != "false" {
		return false, invalid("%s %q is not true or false", name, text)
	}
	return text == "true", nil
}
