package history

import (
	"bufio"
	"bytes"
	"compress/flate"
	"compress/gzip"
	"encoding/json"
	"errors"
	"io"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// visit receives an archive's documents in turn. document is valid during the call only.
type visit func(path string, document []byte) error

// readArchive streams a file in Flink's format, however it was saved, to each.
func readArchive(r io.Reader, limit limits, each visit) error {
	text, err := decodeText(r)
	if err != nil {
		return explain(err)
	}
	in := &boundedReader{r: text, limit: limit}
	dec := json.NewDecoder(in)
	first, err := dec.Token()
	if errors.Is(err, io.EOF) {
		return invalid("the file is empty")
	}
	if err != nil {
		return explain(err)
	}
	found := false
	for first == json.Delim('{') && dec.More() {
		name, err := dec.Token()
		if err != nil {
			return explain(err)
		}
		if name == "archive" {
			found, err = true, readEntries(dec, in, each)
		} else {
			err = explain(dec.Decode(new(json.RawMessage)))
		}
		if err != nil {
			return err
		}
	}
	if first == json.Delim('{') {
		if _, err := dec.Token(); err != nil {
			return explain(err)
		}
	}
	if !found {
		return invalid(`not an archive: expected a JSON object with the list "archive"`)
	}
	// Reading to the end also makes gzip verify its checksum.
	var syntax *json.SyntaxError
	switch _, err := dec.Token(); {
	case errors.Is(err, io.EOF):
		return nil
	case err == nil || errors.As(err, &syntax):
		return invalid("more follows the end of the archive: a file holds one archive")
	default:
		return explain(err)
	}
}

func readEntries(dec *json.Decoder, in *boundedReader, each visit) error {
	open, err := dec.Token()
	if err != nil {
		return explain(err)
	}
	if open != json.Delim('[') {
		return invalid(`not an archive: "archive" is not a list`)
	}
	for n := 1; dec.More(); n++ {
		in.entryStart = dec.InputOffset()
		var entry struct {
			Path *string `json:"path"`
			JSON *string `json:"json"`
		}
		err := dec.Decode(&entry)
		var mistyped *json.UnmarshalTypeError
		if errors.As(err, &mistyped) || (err == nil && (entry.Path == nil || entry.JSON == nil)) {
			return invalid(`entry %d must have the strings "path" and "json"`, n)
		}
		if err != nil {
			return explain(err)
		}
		document := []byte(*entry.JSON)
		if !json.Valid(document) {
			return invalid("document %.200q is not JSON", *entry.Path)
		}
		if err := each(*entry.Path, document); err != nil {
			return err
		}
	}
	in.entryStart = dec.InputOffset()
	_, err = dec.Token()
	return explain(err)
}

// decodeText undoes gzip, a byte order mark and UTF-16.
func decodeText(r io.Reader) (io.Reader, error) {
	buffered := bufio.NewReaderSize(r, 64<<10)
	head, err := buffered.Peek(2)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	r = buffered
	if bytes.Equal(head, []byte{0x1f, 0x8b}) {
		if r, err = gzip.NewReader(buffered); err != nil {
			return nil, err
		}
	}
	// Validate the result, because the JSON decoder would silently replace bad bytes.
	return transform.NewReader(r, transform.Chain(unicode.BOMOverride(transform.Nop), encoding.UTF8Validator)), nil
}

// explain turns a decoder's error into one that says what is wrong with the file.
func explain(err error) error {
	var syntax *json.SyntaxError
	var corrupt flate.CorruptInputError
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return invalid("the archive is truncated")
	case errors.As(err, &syntax):
		return invalid("not an archive: not JSON (%v)", err)
	case errors.Is(err, encoding.ErrInvalidUTF8):
		return invalid("not an archive: not UTF-8 text")
	case errors.Is(err, gzip.ErrChecksum), errors.Is(err, gzip.ErrHeader), errors.As(err, &corrupt):
		return invalid("the archive is damaged (%v)", err)
	}
	return err
}

// boundedReader stops the JSON decoder, which buffers a whole entry, from
// reading past the limits.
type boundedReader struct {
	r          io.Reader
	limit      limits
	read       int64
	entryStart int64
	err        error // repeated, because Decoder.More swallows one
}

func (b *boundedReader) Read(p []byte) (n int, err error) {
	if b.err != nil {
		return 0, b.err
	}
	room := b.entryStart + b.limit.document - b.read
	if room <= 0 {
		return 0, b.limit.documentError()
	}
	n, b.err = b.r.Read(p[:min(int64(len(p)), room)])
	b.read += int64(n)
	if b.read > b.limit.archive {
		n, b.err = 0, b.limit.archiveError()
	}
	return n, b.err
}

func (l limits) archiveError() error {
	return invalid("the archive is larger than the limit of %d bytes", l.archive)
}

func (l limits) documentError() error {
	return invalid("a document is larger than the limit of %d bytes", l.document)
}
