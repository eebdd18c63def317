package console

import (
	"errors"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore"
)

// The number of blobs in one answer to GET /blobs.
const (
	defaultPage = 100
	maxPage     = 1000
)

// stallTimeout is how long a client may neither send nor take a byte before it
// loses its connection, and with it its buffers and its hold.
const stallTimeout = 10 * time.Minute

// storeRoutes puts the object store on HTTP.
type storeRoutes struct {
	blobs *objectstore.Client
	log   *slog.Logger
}

func (s *storeRoutes) routes() map[string]methods {
	return map[string]methods{
		"/status":                  {http.MethodGet: checked(s.status)},
		"/throughput":              {http.MethodGet: checked(s.throughput)},
		"/blobs":                   {http.MethodGet: checked(s.list, "job", "kind", "after", "limit"), http.MethodPut: checked(s.put, "job", "label", "ttl")},
		"/blobs/{job}/{name}":      {http.MethodGet: checked(s.download), http.MethodDelete: checked(s.delete, "force")},
		"/blobs/{job}/{name}/info": {http.MethodGet: checked(s.stat)},
	}
}

// checked turns an error from serve into an HTTP answer. It first refuses query
// parameters other than those named: a misspelt "job" or "ttl" would otherwise
// store a blob in the wrong place, or for ever.
func checked(serve func(http.ResponseWriter, *http.Request) error, params ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		query, err := url.ParseQuery(r.URL.RawQuery)
		if err != nil {
			fail(w, invalid("the query is malformed (%v): percent-encode its values", err))
			return
		}
		for _, name := range slices.Sorted(maps.Keys(query)) {
			if !slices.Contains(params, name) {
				fail(w, invalid("unknown parameter %q: this route takes %v", name, params))
				return
			}
		}
		if err := serve(w, r); err != nil {
			fail(w, err)
		}
	}
}

func invalid(format string, args ...any) error {
	return bus.Errorf(bus.ErrInvalid, format, args...)
}

// pathKey returns the key in the path. A key is already percent-encoded, so it
// is pasted in as it is, and the mux has decoded its job once too often.
func pathKey(r *http.Request) (objectstore.Key, error) {
	return objectstore.ParseKey(url.PathEscape(r.PathValue("job")) + "/" + r.PathValue("name"))
}

func (s *storeRoutes) put(w http.ResponseWriter, r *http.Request) error {
	if strings.HasPrefix(r.Header.Get("Content-Type"), "multipart/form-data") || r.Header.Get("Content-Range") != "" {
		return invalid(`the body must be the whole blob, not a form or a part: use "curl -T FILE"`)
	}
	query := r.URL.Query()
	opts := []objectstore.PutOption{objectstore.WithLabel(query.Get("label"))}
	if text := query.Get("ttl"); text != "" {
		ttl, err := time.ParseDuration(text)
		if err != nil || ttl <= 0 {
			return invalid("ttl %q is not a positive duration, such as 90s or 12h", text)
		}
		opts = append(opts, objectstore.WithTTL(ttl))
	}
	info, err := s.blobs.Put(r.Context(), query.Get("job"), wholeBody{r.Body, http.NewResponseController(w)}, opts...)
	if err != nil {
		return err
	}
	w.Header().Set("Location", "blobs/"+info.Key.String())
	writeJSON(w, http.StatusCreated, info)
	return nil
}

// wholeBody turns a broken upload into an error. net/http reports one as
// io.ErrUnexpectedEOF, which a caller of io.ReadFull would take for a short last
// chunk, and store.
type wholeBody struct {
	r    io.Reader
	conn *http.ResponseController
}

func (b wholeBody) Read(p []byte) (int, error) {
	_ = b.conn.SetReadDeadline(time.Now().Add(stallTimeout)) // not every connection has deadlines
	n, err := b.r.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = invalid("the body broke off (%v), so nothing was stored: send it again", err)
	}
	return n, err
}

// A blobPage is one answer to GET /blobs. Next, if set, is the "after" of the
// next page.
type blobPage struct {
	Blobs []objectstore.Info `json:"blobs"`
	Next  string             `json:"next,omitempty"`
}

func (s *storeRoutes) list(w http.ResponseWriter, r *http.Request) error {
	opts, limit, err := listOptions(r.URL.Query())
	if err != nil {
		return err
	}
	page := blobPage{Blobs: []objectstore.Info{}}
	for info, err := range s.blobs.List(r.Context(), opts...) {
		if err != nil {
			return err
		}
		if len(page.Blobs) == limit {
			page.Next = page.Blobs[limit-1].Key.String()
			break
		}
		page.Blobs = append(page.Blobs, info)
	}
	writeJSON(w, http.StatusOK, page)
	return nil
}

func listOptions(query url.Values) (opts []objectstore.ListOption, limit int, err error) {
	if job := query.Get("job"); job != "" {
		opts = append(opts, objectstore.InJob(job))
	}
	switch kind := objectstore.Kind(query.Get("kind")); kind {
	case "":
	case objectstore.Artifact, objectstore.Message, objectstore.Log:
		opts = append(opts, objectstore.OfKind(kind))
	default:
		return nil, 0, invalid("kind %q is not artifact, message or log", kind)
	}
	if text := query.Get("after"); text != "" {
		after, err := objectstore.ParseKey(text)
		if err != nil {
			return nil, 0, err
		}
		opts = append(opts, objectstore.After(after))
	}
	limit = defaultPage
	if text := query.Get("limit"); text != "" {
		if limit, err = strconv.Atoi(text); err != nil || limit < 1 || limit > maxPage {
			return nil, 0, invalid("limit %q is not a number from 1 to %d", text, maxPage)
		}
	}
	return opts, limit, nil
}

func (s *storeRoutes) stat(w http.ResponseWriter, r *http.Request) error {
	key, err := pathKey(r)
	if err != nil {
		return err
	}
	info, err := s.blobs.Stat(r.Context(), key)
	if err != nil {
		return err
	}
	writeJSON(w, http.StatusOK, info)
	return nil
}

func (s *storeRoutes) delete(w http.ResponseWriter, r *http.Request) error {
	key, err := pathKey(r)
	if err != nil {
		return err
	}
	var opts []objectstore.DeleteOption
	switch force := r.URL.Query().Get("force"); force {
	case "", "false":
	case "true":
		opts = append(opts, objectstore.Force())
	default:
		return invalid("force %q is not true or false", force)
	}
	if err := s.blobs.Delete(r.Context(), key, opts...); err != nil {
		return err
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}
