package main

import (
	"bufio"
	"encoding/json"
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

// jsonFlag gives cmd the --json flag.
func jsonFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("json", false, "print JSON instead of a table")
}

// printJSON writes v to stdout as one JSON document.
func (a *app) printJSON(v any) error {
	text, err := marshalJSON(v, "")
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(a.stdout, text)
	return err
}

// marshalJSON indents v, and escapes the characters that encoding/json leaves
// alone although a terminal acts on them.
func marshalJSON(v any, prefix string) (string, error) {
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

// printable spells out whatever in text could move the cursor, recolour or
// reorder a terminal, or break a line: "\x1b", "\n", "\u202e".
func printable(text string) string {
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

// A table aligns rows on stdout. Nothing is written until flush.
type table struct {
	cells *tabwriter.Writer
	out   *bufio.Writer
}

// table starts a table, with a row of headings if any are given.
func (a *app) table(headings ...any) *table {
	out := bufio.NewWriter(a.stdout)
	t := &table{cells: tabwriter.NewWriter(out, 0, 0, 2, ' ', 0), out: out}
	if len(headings) > 0 {
		t.row(headings...)
	}
	return t
}

// row adds a row. Cells are made printable, and an empty one shows as "-".
func (t *table) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		if texts[i] = printable(fmt.Sprint(cell)); texts[i] == "" {
			texts[i] = "-"
		}
	}
	fmt.Fprintln(t.cells, strings.Join(texts, "\t"))
}

func (t *table) flush() error {
	if err := t.cells.Flush(); err != nil {
		return err
	}
	return t.out.Flush()
}

// formatSize rounds a number of bytes for people: "1.5 MiB".
func formatSize(bytes int64) string {
	return humanize.IBytes(uint64(max(bytes, 0)))
}

// formatTime writes a local time to the second, and nothing for the zero time.
func formatTime(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Local().Format(time.RFC3339)
}

// isTerminal reports whether a person is watching w.
func isTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}
