// Package terminal prints tables, JSON and progress, and keeps users' text from
// controlling a terminal.
package terminal

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"golang.org/x/term"
)

// Streams are a command's standard streams.
type Streams struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// JSONFlag gives cmd the --json flag.
func JSONFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("json", false, "print JSON instead of a table")
}

// PrintJSON writes v to stdout as one JSON document.
func (s Streams) PrintJSON(v any) error {
	text, err := MarshalJSON(v, "")
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(s.Stdout, text)
	return err
}

// MarshalJSON indents v, and escapes the characters that encoding/json leaves
// alone although a terminal acts on them.
func MarshalJSON(v any, prefix string) (string, error) {
	data, err := json.MarshalIndent(v, prefix, "  ")
	if err != nil {
		return "", err
	}
	var out strings.Builder
	for _, r := range string(data) {
		if r == '\n' || harmless(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String(), nil
}

// harmless reports whether a terminal shows r, rather than obeying it.
func harmless(r rune) bool {
	return !unicode.IsControl(r) && !unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// Printable spells out whatever in text could move the cursor, recolour or
// reorder a terminal, or break a line: "\x1b", "\n", "\u202e".
func Printable(text string) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if invalid := r == utf8.RuneError && size == 1; invalid || !harmless(r) {
			out.WriteString(strings.Trim(strconv.QuoteToASCII(text[:size]), `"`))
		} else {
			out.WriteRune(r)
		}
		text = text[size:]
	}
	return out.String()
}

// A Table aligns rows on stdout. Nothing is written until Flush.
type Table struct {
	cells *tabwriter.Writer
	out   *bufio.Writer
}

// Table starts a table, with a row of headings if any are given.
func (s Streams) Table(headings ...any) *Table {
	out := bufio.NewWriter(s.Stdout)
	t := &Table{cells: tabwriter.NewWriter(out, 0, 0, 2, ' ', 0), out: out}
	if len(headings) > 0 {
		t.Row(headings...)
	}
	return t
}

// Row adds a row. Cells are made printable, and an empty one shows as "-".
func (t *Table) Row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = cmp.Or(Printable(fmt.Sprint(cell)), "-")
	}
	fmt.Fprintln(t.cells, strings.Join(texts, "\t"))
}

func (t *Table) Flush() error {
	if err := t.cells.Flush(); err != nil {
		return err
	}
	return t.out.Flush()
}

// FormatSize rounds a number of bytes for people: "1.5 MiB".
func FormatSize(bytes int64) string {
	return humanize.IBytes(uint64(max(bytes, 0)))
}

// FormatTime writes a local time to the second, and nothing for the zero time.
func FormatTime(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Local().Format(time.RFC3339)
}

// IsTerminal reports whether a person is watching w.
func IsTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

var errNotText = errors.New("these bytes are not plain text and could upset the terminal")

// TextOnly passes text on to w. At a write that holds a control code it fails,
// with an error that ends in cure.
func TextOnly(w io.Writer, cure string) io.Writer { return &textOnly{w: w, cure: cure} }

type textOnly struct {
	w    io.Writer
	cure string
	last byte
}

func (t *textOnly) Write(p []byte) (int, error) {
	for _, b := range p {
		c0 := b < ' ' && b != '\t' && b != '\n' && b != '\r'
		c1 := t.last == 0xC2 && b >= 0x80 && b < 0xA0 // in UTF-8
		if c0 || c1 {
			return 0, fmt.Errorf("%w: %s", errNotText, t.cure)
		}
		t.last = b
	}
	return t.w.Write(p)
}
