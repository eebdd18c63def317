package logscmd

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"strings"

	"github.com/blobbus/blobbus/cmd/blobbus/internal/terminal"
	"github.com/blobbus/blobbus/logship"
)

// logsFollowTail is where a follow starts by default, as in tail -f.
const logsFollowTail = 10

func (c *logsCall) batches(ctx context.Context) iter.Seq2[logship.Batch, error] {
	var opts []logship.ReadOption
	if c.given("tail") {
		opts = append(opts, logship.WithTail(c.tail))
	} else if c.follow {
		opts = append(opts, logship.WithTail(logsFollowTail))
	}
	switch grep := c.given("grep"); {
	case c.follow && grep:
		return c.client.Follow(ctx, c.worker, c.file, append(opts, logship.WithFilter(c.pattern))...)
	case c.follow:
		return c.client.Follow(ctx, c.worker, c.file, opts...)
	case grep:
		return c.client.Search(ctx, c.worker, c.file, c.pattern, append(opts, logship.WithAround(c.context, c.context), logship.WithLimit(c.limit))...)
	}
	return c.client.Lines(ctx, c.worker, c.file, opts...)
}

func (c *logsCall) printLines(ctx context.Context) error {
	p := &logsPrinter{logsCall: c, out: bufio.NewWriterSize(c.Stdout, 64<<10)}
	noted := map[string]bool{}
	failures := 0
	for batch, err := range c.batches(ctx) {
		if err != nil && batch.Worker == "" {
			return err
		}
		if err != nil {
			fmt.Fprintln(c.Stderr, terminal.Printable(err.Error()))
			// Not every worker need have the file that was named.
			if !c.follow && (batch.File.Name != "" || !errors.Is(err, logship.ErrUnknownFile)) {
				failures++
			}
			continue
		}
		if batch.File.LastWords && len(batch.Lines) > 0 && !noted[batch.Worker] {
			noted[batch.Worker] = true
			c.noteLastWords(batch.Worker)
		}
		if batch.Notice != "" {
			fmt.Fprintln(c.Stderr, terminal.Printable(batch.Worker+"/"+batch.File.Name)+": "+logsNotice(batch.Notice))
			if !c.follow {
				failures++
			}
		}
		if err := p.print(batch); err != nil {
			return err
		}
	}
	if failures > 0 {
		return errors.New("some logs could not be read in full, so lines may be missing")
	}
	return nil
}

func logsNotice(notice logship.Notice) string {
	if notice == logship.Gap {
		return "some lines are missing: they were overwritten or deleted, or the file is damaged"
	}
	return "the file was " + terminal.Printable(string(notice))
}

func (c *logsCall) noteLastWords(worker string) {
	fmt.Fprintf(c.Stderr, "worker %q has gone: these are its last words\n", worker)
}

// A logsPrinter writes lines as grep does.
type logsPrinter struct {
	*logsCall
	out *bufio.Writer

	source string // of the last line printed
	end    int64
	open   bool // that line was the front of an overlong one
}

func (p *logsPrinter) print(batch logship.Batch) error {
	source := terminal.Printable(batch.File.Name)
	showSource := p.given("grep") && !p.follow && (p.file == "" || strings.ContainsAny(p.file, "*?["))
	if p.worker == logship.AllWorkers {
		source, showSource = terminal.Printable(batch.Worker)+"/"+source, true
	}
	for _, line := range batch.Lines {
		if *p.asJSON {
			if err := p.printJSONLine(batch, line); err != nil {
				return err
			}
			continue
		}
		adjacent := source == p.source && line.Offset == p.end
		if !p.open || !adjacent {
			p.startLine(source, showSource, adjacent, line)
		}
		p.write(line.Text)
		const overlong = 16<<20 - 4
		if p.open = line.Partial && line.End-line.Offset >= overlong; !p.open {
			p.write("\n")
		}
		p.source, p.end = source, line.End
	}
	return p.out.Flush()
}

// write leaves a failure for Flush to report.
func (p *logsPrinter) write(text string) { _, _ = p.out.WriteString(text) }

func (p *logsPrinter) startLine(source string, showSource, adjacent bool, line logship.Line) {
	if p.open {
		p.write("\n")
	}
	mark := ":"
	if p.context > 0 {
		if !adjacent && p.source != "" {
			p.write("--\n")
		}
		if !line.Match {
			mark = "-"
		}
	}
	if showSource {
		p.write(source + mark)
	}
	if p.lineNumber && line.Number > 0 {
		fmt.Fprint(p.out, line.Number, mark)
	}
}

func (p *logsPrinter) printJSONLine(batch logship.Batch, line logship.Line) error {
	return json.NewEncoder(p.out).Encode(struct {
		Worker    string `json:"worker"`
		File      string `json:"file"`
		LastWords bool   `json:"lastWords,omitempty"`
		logship.Line
	}{batch.Worker, batch.File.Name, batch.File.LastWords, line})
}

// logsCopyPrintable shows raw bytes on a terminal without letting them drive it.
func logsCopyPrintable(w io.Writer, r io.Reader) error {
	lines := bufio.NewReaderSize(r, 64<<10)
	for {
		line, isPrefix, err := lines.ReadLine()
		if errors.Is(err, io.EOF) {
			return nil
		}
		text := terminal.Printable(string(line))
		if !isPrefix {
			text += "\n"
		}
		if err == nil {
			_, err = io.WriteString(w, text)
		}
		if err != nil {
			return err
		}
	}
}
