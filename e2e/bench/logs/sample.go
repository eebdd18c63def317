package main

import (
	"bufio"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// A sample is a log in Log4j's style, and what reading it must give.
type sample struct {
	path     string
	size     int64
	checksum uint32
	refusals int
	tail     []string
}

func writeSample(path string, size int64) (*sample, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	s, sum := &sample{path: path}, crc32.NewIEEE()
	out := bufio.NewWriterSize(io.MultiWriter(file, sum), 1<<20)
	random, at := rand.New(rand.NewPCG(1, 2)), time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	classes := []string{"checkout.OrderService", "checkout.PaymentClient", "stock.Reservations", "shipping.LabelPrinter"}
	for n := 1; s.size < size; n++ {
		at = at.Add(time.Duration(random.IntN(2000)) * time.Microsecond)
		level, outcome := "INFO ", "was accepted"
		if n%50_000 == 0 {
			level, outcome = "ERROR", "was refused"
			s.refusals++
		}
		line := fmt.Sprintf("%s %s com.example.%-28s [worker-%d] - order %d %s in %d ms (trace %016x)\n",
			at.Format("2006-01-02 15:04:05,000"), level, classes[random.IntN(len(classes))], random.IntN(16), random.IntN(1e8), outcome, random.IntN(500), random.Uint64())
		_, _ = out.WriteString(line) // Flush reports a failure.
		s.size += int64(len(line))
		s.tail = append(s.tail[max(len(s.tail)-99, 0):], strings.TrimSuffix(line, "\n"))
	}
	// Sync, or the kernel would write it back during the first trial.
	err = errors.Join(out.Flush(), file.Sync(), file.Close())
	s.checksum = sum.Sum32()
	return s, err
}

// check reads r to its end, and fails unless it is the whole log.
func (s *sample) check(r io.Reader) error {
	sum := crc32.NewIEEE()
	n, err := io.CopyBuffer(sum, r, make([]byte, 256<<10))
	if err == nil && (n != s.size || sum.Sum32() != s.checksum) {
		err = fmt.Errorf("the %d bytes that came are not the log's %d", n, s.size)
	}
	return err
}
