package history

import (
	"bufio"
	"bytes"
	"errors"
	"io"
)

// An archive is stored in one canonical form of Flink's format, an entry to a line:
//
//	{"archive":[
//	{"path":"/jobs/overview","json":"…"}
//	,{"path":"/jobs/a","json":"…"}
//	]}
//
// So a file has one key however it was saved, Flink can read the blob, and
// nodes unpack it without parsing JSON that the import has already checked.
const (
	storedHead        = `{"archive":[`
	entryPath         = `{"path":"`
	entryJSON         = `","json":"`
	entryEnd          = `"}`
	storedTail        = `]`
	storedApplication = `,"application":"`
)

// storedWriter writes the stored form.
type storedWriter struct {
	w       *bufio.Writer
	limit   limits
	written int64
	line    []byte
}

func newStoredWriter(w io.Writer, limit limits) *storedWriter {
	return &storedWriter{w: bufio.NewWriterSize(w, 64<<10), limit: limit}
}

func (s *storedWriter) add(path string, document []byte) error {
	line := append(s.line[:0], ',')
	if s.written == 0 {
		line = append(line[:0], storedHead+"\n"...)
	}
	line = escape(append(line, entryPath...), []byte(path))
	line = escape(append(line, entryJSON...), document)
	s.line = append(line, entryEnd+"\n"...)
	if int64(len(s.line)) > s.limit.document {
		return s.limit.documentError()
	}
	s.written += int64(len(s.line))
	if s.written > s.limit.archive {
		return s.limit.archiveError()
	}
	_, err := s.w.Write(s.line)
	return err
}

// finish ends the archive. It names the application because a blob keeps its
// first label: the same job in another application must be another blob.
func (s *storedWriter) finish(application string) error {
	tail := storedTail
	if application != "" {
		tail += storedApplication + application + `"`
	}
	_, _ = s.w.WriteString(tail + "}\n") // Flush repeats the error
	return s.w.Flush()
}

// escape appends text as the inside of a JSON string. Valid JSON and valid
// paths hold no control characters but these three.
func escape(dst, text []byte) []byte {
	for _, c := range text {
		switch c {
		case '"', '\\':
			dst = append(dst, '\\', c)
		case '\n':
			dst = append(dst, `\n`...)
		case '\r':
			dst = append(dst, `\r`...)
		case '\t':
			dst = append(dst, `\t`...)
		default:
			dst = append(dst, c)
		}
	}
	return dst
}

// unescape undoes escape in place.
func unescape(text []byte) (plain []byte, ok bool) {
	n := 0
	for i := 0; i < len(text); i++ {
		c := text[i]
		if c == '\\' {
			i++
			if i == len(text) {
				return nil, false
			}
			switch c = text[i]; c {
			case '"', '\\':
			case 'n':
				c = '\n'
			case 'r':
				c = '\r'
			case 't':
				c = '\t'
			default:
				return nil, false
			}
		}
		text[n] = c
		n++
	}
	return text[:n], true
}

// readStored streams the stored form to each. It reads r to its end, which is
// where the store checks a blob's digest.
func readStored(r io.Reader, limit limits, each visit) error {
	lines := bufio.NewScanner(r)
	lines.Buffer(make([]byte, 0, 64<<10), int(limit.document))
	whole := false
	for started := lines.Scan() && lines.Text() == storedHead; started && lines.Scan(); {
		if bytes.HasPrefix(lines.Bytes(), []byte(storedTail)) {
			whole = !lines.Scan() // Nothing may follow the tail.
			break
		}
		path, document, ok := splitEntry(lines.Bytes())
		if !ok {
			break
		}
		if err := each(string(path), document); err != nil {
			return err
		}
	}
	switch err := lines.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return limit.documentError()
	case err != nil:
		return err
	case !whole:
		return invalid(`the blob is not a stored archive: store archives with "blobbus history import"`)
	}
	return nil
}

func splitEntry(line []byte) (path, document []byte, ok bool) {
	line, starts := bytes.CutPrefix(bytes.TrimPrefix(line, []byte(",")), []byte(entryPath))
	line, ends := bytes.CutSuffix(line, []byte(entryEnd))
	path, document, parted := bytes.Cut(line, []byte(entryJSON))
	path, pathOK := unescape(path)
	document, documentOK := unescape(document)
	return path, document, starts && ends && parted && pathOK && documentOK
}
