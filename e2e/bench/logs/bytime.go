package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/blobbus/blobbus/bus/embedded"
	"github.com/blobbus/blobbus/e2e/internal/proc"
	"github.com/blobbus/blobbus/logship"
)

// writeDay writes a log of one day, in which every second has the same lines,
// and returns the size and the number of a second's lines.
func writeDay(path string, size int64) (perSecond, lines int64, err error) {
	const seconds, stamp = 24 * 60 * 60, "2006-01-02 15:04:05"
	var block []byte
	var starts []int
	random := rand.New(rand.NewPCG(1, 2))
	for lines = max(size/seconds/124, 1); int64(len(starts)) < lines; {
		starts = append(starts, len(block))
		block = fmt.Appendf(block, "%s,%03d INFO  com.example.checkout.OrderService [worker-%02d] - order %08d was accepted in %03d ms (id %08x)\n",
			stamp, int64(len(starts)-1)*1000/lines, random.IntN(16), random.IntN(1e8), random.IntN(500), random.Uint32())
	}
	if info, err := os.Stat(path); err == nil && info.Size() == seconds*int64(len(block)) {
		return int64(len(block)), lines, nil
	}
	file, err := os.Create(path)
	if err != nil {
		return 0, 0, err
	}
	out := bufio.NewWriterSize(file, 1<<20)
	for second := range seconds {
		now := time.Date(2026, 1, 1, 0, 0, second, 0, time.UTC).Format(stamp)
		for _, start := range starts {
			copy(block[start:], now)
		}
		_, _ = out.Write(block) // Flush reports a failure.
	}
	return int64(len(block)), lines, errors.Join(out.Flush(), file.Sync(), file.Close())
}

// A printing is one run of the logs command.
type printing struct {
	first, whole time.Duration
	bytes, rss   int64
}

func printLogs(ctx context.Context, binary string, args ...string) (p printing, err error) {
	cmd := exec.CommandContext(ctx, binary, args...)
	cmd.Stderr = os.Stderr
	out, err := cmd.StdoutPipe()
	start := time.Now()
	if err := cmp.Or(err, cmd.Start()); err != nil {
		return p, err
	}
	for p.bytes, _ = io.CopyN(io.Discard, out, 1); err == nil; {
		p.first = cmp.Or(p.first, time.Since(start))
		p.rss = max(p.rss, proc.PeakRSS(cmd.Process.Pid))
		var n int64
		n, err = io.CopyN(io.Discard, out, 1<<20)
		p.bytes += n
	}
	err = cmd.Wait()
	p.whole = time.Since(start)
	return p, err
}

// bytesRead returns what a process has read from files and sockets, on Linux.
func bytesRead(pid int) (n int64) {
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/io", pid))
	_, _ = fmt.Fscanf(bytes.NewReader(data), "rchar: %d", &n)
	return n
}

// runByTime measures reading by time, counting and merging. It keeps its logs
// and its binary in dir, if that is not empty, and uses those that it finds there.
func runByTime(ctx context.Context, dir string, size int64, rounds int) (err error) {
	s := &site{}
	defer s.stop()
	if err := s.StartNATS(1, embedded.Config{}); err != nil {
		return err
	}
	dir = cmp.Or(dir, s.Dir)
	logs, binary := filepath.Join(dir, "logs"), filepath.Join(dir, "blobbus")
	if err := os.MkdirAll(logs, 0o700); err != nil {
		return err
	}
	if _, err := os.Stat(binary); err != nil {
		if binary, err = proc.Build(dir); err != nil {
			return err
		}
	}
	perSecond, _, err := writeDay(filepath.Join(logs, "large.log"), 5*size)
	_, lines, other := writeDay(filepath.Join(logs, "app.log"), size)
	if err := errors.Join(err, other); err != nil {
		return err
	}
	if s.console, err = startChild(ctx, binary, "serve", "--server", s.URL, "--http", "127.0.0.1:0"); err != nil {
		return err
	}
	if s.worker, err = startChild(ctx, binary, "worker", "--server", s.URL, "--name", "w", "--logs", logs, "--last-words", "0"); err != nil {
		return err
	}

	fmt.Println("| work | result |\n|---|---|")
	var firsts []time.Duration
	var extra float64
	for hour := range 9 {
		before := bytesRead(s.worker.Process.Pid)
		p, err := printLogs(ctx, binary, "logs", "w", "large.log", "--server", s.URL,
			"--since", fmt.Sprintf("2026-01-01 %02d:02", 2*hour+3), "--until", fmt.Sprintf("2026-01-01 %02d:07", 2*hour+3))
		if err != nil || p.bytes != 300*perSecond {
			return errors.Join(err, fmt.Errorf("the window had %d bytes of %d", p.bytes, 300*perSecond))
		}
		firsts, extra = append(firsts, p.first), max(extra, float64(bytesRead(s.worker.Process.Pid)-before)/float64(p.bytes)-1)
	}
	slices.Sort(firsts)
	fmt.Printf("| five minutes of %s | first line after %s; reads at most %.2f%% more than the window |\n", humanize.IBytes(uint64(86400*perSecond)), firsts[len(firsts)/2].Round(time.Millisecond), 100*extra)

	client := logship.NewClient(s.Blobs)
	search := func(pattern string) *trial {
		return &trial{work: func(ctx context.Context) error {
			for batch, err := range client.Search(ctx, "w", "app.log", pattern) {
				if err != nil || len(batch.Lines) > 0 {
					return errors.Join(err, errors.New("a search did not come back empty"))
				}
			}
			return nil
		}}
	}
	names := []string{"search for `order \\d+ was refused`", "histogram", "search for `\\d{12}`", "`LC_ALL=C grep -E '[0-9]{12}'`"}
	trials := []*trial{search(`order \d+ was refused`), {work: func(ctx context.Context) error {
		h, err := client.Histogram(ctx, "w", "app.log")
		left := 86400 * lines
		for _, bucket := range h.Buckets {
			left -= bucket.Counts[logship.LevelInfo]
		}
		if left != 0 {
			return errors.Join(err, fmt.Errorf("the histogram lacks %d entries", left))
		}
		return err
	}}, search(`\d{12}`), {work: func(ctx context.Context) error {
		grep := exec.CommandContext(ctx, "grep", "-cE", "[0-9]{12}", filepath.Join(logs, "app.log"))
		grep.Env = append(os.Environ(), "LC_ALL=C")
		if out, err := grep.Output(); string(out) != "0\n" {
			return errors.Join(err, errors.New("grep did not come back empty"))
		}
		return nil
	}}}
	for range rounds {
		for _, t := range trials {
			start := time.Now()
			if err := t.work(ctx); err != nil {
				return err
			}
			t.times = append(t.times, time.Since(start))
		}
	}
	for i, t := range trials {
		fmt.Printf("| %s, on %s | %.2f s |\n", names[i], humanize.IBytes(uint64(size)), t.median().Seconds())
	}

	for i := range 50 {
		agent, err := logship.StartAgent(ctx, s.Blobs, logship.Config{Name: fmt.Sprintf("m%02d", i), Dirs: []string{logs}})
		if err != nil {
			return err
		}
		defer agent.Close()
	}
	p, err := printLogs(ctx, binary, "logs", "m*", "large.log", "--server", s.URL, "--since", "2026-01-01 14:02", "--until", "2026-01-01 14:03")
	if err != nil || p.bytes < 50*60*perSecond {
		return errors.Join(err, fmt.Errorf("the merge had only %d bytes", p.bytes))
	}
	fmt.Printf("| merge of 50 workers | %s in %.1f s; the reader peaked at %s |\n", humanize.IBytes(uint64(p.bytes)), p.whole.Seconds(), humanize.IBytes(uint64(p.rss)))
	return nil
}
