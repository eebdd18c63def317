package text

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"
)

func BenchmarkSearch(b *testing.B) {
	data := bytes.Repeat([]byte("2026-01-01 00:00:00,001 INFO  com.example.checkout.OrderService [worker-7] - order 81234567 was accepted in 12 ms\n"), 100_000)
	for _, pattern := range []string{`order \d+ was refused`, `(?i)refused`, `ERROR|WARN`, `\d{12}`} {
		b.Run(pattern, func(b *testing.B) {
			m, err := Compile(pattern)
			require.NoError(b, err)
			b.SetBytes(int64(len(data)))
			for b.Loop() {
				s := logOf(UTF8, data).Scan(0)
				for line, ok := s.Next(); ok; line, ok = s.Next() {
					if m.Match(line.Raw) {
						b.Fatal("nothing should match")
					}
				}
			}
		})
	}
}
