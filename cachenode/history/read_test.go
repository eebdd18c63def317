package history

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/blobbus/blobbus/objectstore"
)

func gzipped(text string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return packed.String()
}

// check reads a file as an import does, and returns its documents.
func check(r io.Reader, limit limits) (entries []entry, err error) {
	found := contents{limit: limit.documents}
	err = readArchive(r, limit, func(path string, document []byte) error {
		entries = append(entries, entry{path, string(document)})
		_, _, err := found.add(path, document)
		return err
	})
	if err == nil {
		err = found.finish()
	}
	return entries, err
}

var awkward = []entry{
	jobOverview("a", 1),
	{`/jobs/a/é ","json":"`, "{\r\n\t\"text\": \"<é> \\\"quoted\\\" \\n \\\\ \\u0000 \u2028 😀\"}"},
}

func TestSpellingMakesNoDifference(t *testing.T) {
	s := newSite(t)
	plain := flinkFile(awkward...)
	var indented bytes.Buffer
	require.NoError(t, json.Indent(&indented, []byte(plain), "", "\t"))
	var reordered []map[string]any
	for _, e := range awkward {
		reordered = append(reordered, map[string]any{"json": e.JSON, "path": e.Path, "extra": []int{1}})
	}
	other, err := json.Marshal(map[string]any{"a": map[string]int{"archive": 1}, "archive": reordered, "z": nil})
	require.NoError(t, err)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)
	require.NoError(t, err)

	want := s.store(plain)
	stored, err := s.Blobs.Get(t.Context(), want.Key)
	require.NoError(t, err)
	for name, file := range map[string]string{
		"plain":           plain,
		"BOM":             "\ufeff" + plain,
		"indented, CRLF":  strings.ReplaceAll(indented.String(), "\n", "\r\n") + "\r\n",
		"other key order": string(other),
		"gzip":            gzipped(plain),
		"gzip with a BOM": gzipped("\ufeff" + plain),
		"UTF-16":          utf16,
		"as stored":       string(stored),
	} {
		entries, err := check(iotest.OneByteReader(strings.NewReader(file)), defaultLimits())
		require.NoError(t, err, name)
		require.Equal(t, awkward, entries, name)
		require.Equal(t, want.Key, s.store(file).Key, name)
	}

	var unpacked []entry
	require.NoError(t, readStored(bytes.NewReader(stored), defaultLimits(), func(path string, document []byte) error {
		unpacked = append(unpacked, entry{path, string(document)})
		return nil
	}))
	require.Equal(t, awkward, unpacked)
}

func TestBadFileIsRefusedWithItsCause(t *testing.T) {
	good := jobFile("a", 1)
	badSum := []byte(gzipped(good))
	badSum[len(badSum)-6]++
	withPath := func(path string) string { return jobFile("a", 1, entry{path, "{}"}) }
	for file, cause := range map[string]string{
		"":                      "empty",
		"\ufeff \n":             "empty",
		gzipped(""):             "empty",
		"2026-01-01 INFO start": "not an archive",
		"<html>":                "not JSON",
		"\x89PNG\r\n":           "not UTF-8",
		`{"jobs":[]}`:           `with the list "archive"`,
		`[1]`:                   `with the list "archive"`,
		`{"archive":{}}`:        "not a list",
		`{"archive":[]}`:        "no documents",
		`{"archive":[1]}`:       "entry 1 must have",
		good + good:             "more follows",
		good + "x":              "more follows",
		string(badSum):          "damaged",

		`{"archive":[{"path":"/jobs/a"}]}`:                       "entry 1 must have",
		`{"archive":[{"path":"/jobs/a","json":{}}]}`:             "entry 1 must have",
		flinkFile(entry{"/jobs/a", "{"}):                         `"/jobs/a" is not JSON`,
		flinkFile(entry{"/jobs/a", "{}"}):                        "no /jobs/overview",
		flinkFile(entry{"/jobs/overview", `{"jobs":[]}`}):        "exactly one job",
		flinkFile(entry{"/jobs/overview", `{"jobs":[{"a":1}]}`}): `"jid"`,
		flinkFile(jobOverview("../x", 1)):                        "is no id",
		jobFile("a", 1, jobOverview("b", 1)):                     "is about job b",

		withPath("/jobs/ab/config"):                     "is about job ab",
		withPath("/applications/a"):                     "is about application a",
		withPath("/jobs/a/../b/config"):                 "segment",
		withPath("/jobs/a//x"):                          "segment",
		withPath(`/jobs/a/..\..\x`):                     "backslash",
		withPath("/jobs/a/\x00"):                        "not text",
		withPath("/jobs/overview/x"):                    "is no id",
		withPath("/config"):                             "outside",
		withPath("../../etc/passwd"):                    "outside",
		withPath("/jobs/a/" + strings.Repeat("x", 600)): "longer than",
	} {
		_, err := check(strings.NewReader(file), defaultLimits())
		require.ErrorIs(t, err, objectstore.ErrInvalid, file)
		require.ErrorContains(t, err, cause, file)
	}
}

func TestEveryTruncationIsNoticed(t *testing.T) {
	for _, file := range []string{jobFile("a", 1), gzipped(jobFile("a", 1))} {
		for size := 2; size < len(file); size++ {
			_, err := check(strings.NewReader(file[:size]), defaultLimits())
			require.ErrorContains(t, err, "truncated", "%q", file[:size])
		}
	}
}

func TestReadFailureIsNotBlamedOnTheFile(t *testing.T) {
	failure := errors.New("disk failure")
	file := jobFile("a", 1)
	for size := range len(file) + 1 {
		_, err := check(io.MultiReader(strings.NewReader(file[:size]), iotest.ErrReader(failure)), defaultLimits())
		require.ErrorIs(t, err, failure, size)
	}
}

// endless repeats a text for ever.
type endless struct {
	text string
	at   int
}

func (e *endless) Read(p []byte) (int, error) {
	n := copy(p, e.text[e.at:])
	e.at = (e.at + n) % len(e.text)
	return n, nil
}

func TestLimitsStopAnEndlessFile(t *testing.T) {
	const one = `{"path":"/jobs/a/x","json":"{}"},`
	for _, c := range []struct {
		start, repeated string
		documents       int
		cause           string
	}{
		{`{"archive":[`, one, 1 << 30, "archive is larger than the limit of 50000 bytes"},
		{`{"archive":[`, one, 10, "more than 10 documents"},
		{`{"archive":[{"path":"/jobs/a","json":"`, "xxxxxxxx", 10, "document is larger than the limit of 1000 bytes"},
		{`{"other":[`, "1,", 10, "larger than the limit"},
		{``, "        ", 10, "larger than the limit"},
	} {
		file := io.MultiReader(strings.NewReader(c.start), &endless{text: c.repeated})
		_, err := check(file, limits{archive: 50000, document: 1000, documents: c.documents})
		require.ErrorContains(t, err, c.cause)
	}
}

// Whatever an import accepts, a node unpacks to the same documents.
func FuzzStoredForm(f *testing.F) {
	f.Add(flinkFile(awkward...))
	f.Add(applicationFile("a", 1))
	f.Fuzz(func(t *testing.T, file string) {
		want, err := check(strings.NewReader(file), defaultLimits())
		if err != nil {
			require.ErrorIs(t, err, objectstore.ErrInvalid)
			return
		}
		var stored bytes.Buffer
		w := newStoredWriter(&stored, defaultLimits())
		for _, e := range want {
			require.NoError(t, w.add(e.Path, []byte(e.JSON)))
		}
		require.NoError(t, w.finish("app"))
		require.True(t, json.Valid(stored.Bytes()))
		var got []entry
		require.NoError(t, readStored(&stored, defaultLimits(), func(path string, document []byte) error {
			got = append(got, entry{path, string(document)})
			return nil
		}))
		require.Equal(t, want, got)
	})
}
