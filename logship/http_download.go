package logship

import (
	"fmt"
	"io"
	"mime"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
)

func (h *handler) namedFile(w http.ResponseWriter, r *http.Request) error {
	if r.PathValue("file") == "" {
		return h.files(w, r)
	}
	return h.download(w, r, r.PathValue("file"))
}

func (h *handler) mainLog(w http.ResponseWriter, r *http.Request) error { return h.download(w, r, "") }

// stdout serves the worker's Buffer, or else a *.out file, as Flink writes one:
// the main log's own if it has one, or the newest.
func (h *handler) stdout(w http.ResponseWriter, r *http.Request) error {
	files, err := h.client.Files(r.Context(), r.PathValue("id"))
	if err != nil {
		return err
	}
	wanted := []string{stdoutName}
	slices.SortStableFunc(files, func(a, b File) int { return b.ModTime.Compare(a.ModTime) })
	for _, f := range files {
		if f.Main {
			wanted = slices.Insert(wanted, 1, strings.TrimSuffix(f.Name, ".log")+".out")
		}
		if path.Ext(f.Name) == ".out" {
			wanted = append(wanted, f.Name)
		}
	}
	for _, name := range wanted {
		if slices.ContainsFunc(files, func(f File) bool { return f.Name == name }) {
			return h.download(w, r, name)
		}
	}
	return errorf(ErrUnknownFile, "worker %q serves no stdout and no *.out file: list its files to see their names", r.PathValue("id"))
}

// parseRange returns WithRange's arguments. A header that is not one range of
// bytes is ignored, as HTTP allows.
func parseRange(header string) (offset, length int64, ok bool) {
	spec, ok := strings.CutPrefix(header, "bytes=")
	first, last, dashed := strings.Cut(strings.TrimSpace(spec), "-")
	from, fromErr := strconv.ParseUint(first, 10, 63)
	to, toErr := strconv.ParseUint(last, 10, 63)
	switch {
	case !ok || !dashed:
	case first == "" && toErr == nil:
		return -int64(to), int64(to), true
	case fromErr == nil && last == "":
		return int64(from), -1, true
	case fromErr == nil && toErr == nil && from <= to:
		return int64(from), int64(to - from + 1), true // An overflow is negative: to the end.
	}
	return 0, -1, false
}

func (h *handler) download(w http.ResponseWriter, r *http.Request, file string) error {
	p := paramsOf(r)
	attach := p.flag("download")
	if p.err != nil {
		return p.err
	}
	offset, length, ranged := parseRange(r.Header.Get("Range"))
	if r.Method == http.MethodHead {
		offset, length, ranged = 0, 0, false
	}
	d, err := h.client.Open(r.Context(), r.PathValue("id"), file, WithRange(offset, length))
	if err == nil && ranged && !d.isVersion(r.Header.Get("If-Range")) {
		_ = d.Close()
		ranged = false
		d, err = h.client.Open(r.Context(), r.PathValue("id"), file)
	}
	if err != nil {
		return err
	}
	defer d.Close()

	header, info := w.Header(), d.File()
	if ranged && d.Size() == 0 {
		header.Set("Content-Range", fmt.Sprintf("bytes */%d", info.Size))
		return errorf(errRange, "the range lies outside the %d bytes of %q", info.Size, info.Name)
	}
	if r.Header.Get("If-None-Match") == d.etag() {
		header.Set("ETag", d.etag())
		w.WriteHeader(http.StatusNotModified)
		return nil
	}
	// Get the first bytes under way while an error can still have its status.
	if !d.ready() && d.Size() > 0 {
		return d.err
	}

	header.Set("Content-Type", contentType(d.section.Format))
	header.Set("Content-Security-Policy", "default-src 'none'; sandbox")
	header.Set("Accept-Ranges", "bytes")
	header.Set("ETag", d.etag())
	header.Set("Last-Modified", d.lastModified())
	header.Set("Content-Length", strconv.FormatInt(info.Size, 10))
	if info.LastWords {
		header.Set("Blobbus-Last-Words", "true")
	}
	if attach {
		header.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": path.Base(info.Name)}))
	}
	if ranged {
		header.Set("Content-Length", strconv.FormatInt(d.Size(), 10))
		header.Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", d.section.Offset, d.section.Offset+d.Size()-1, info.Size))
		w.WriteHeader(http.StatusPartialContent)
	}
	if _, err := io.Copy(stallWriter{w, downloadStallTimeout}, d); err != nil {
		panic(http.ErrAbortHandler) // A part must not pass for the whole.
	}
	return nil
}

func (d *Download) etag() string { return `"` + d.section.Version + `"` }

func (d *Download) lastModified() string { return d.File().ModTime.UTC().Format(http.TimeFormat) }

// isVersion applies If-Range.
func (d *Download) isVersion(validator string) bool {
	return validator == "" || validator == d.etag() || validator == d.lastModified()
}

// contentType does not take a worker's word for more than a choice among these.
func contentType(format string) string {
	switch format {
	case "gzip":
		return "application/gzip"
	case "utf-16le", "utf-16be":
		return "text/plain; charset=" + format
	}
	return "text/plain; charset=utf-8"
}
