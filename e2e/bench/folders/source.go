package main

import (
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"path/filepath"
)

// A source is the folder to ship: files of random bytes and equal size, in 20 folders.
type source struct {
	dir    string
	size   int
	sums   []uint32 // of each file
	random *rand.ChaCha8
}

func fileName(i int) string { return fmt.Sprintf("part-%02d/file-%d", i%20, i) }

func newSource(dir string, files, size int) (*source, error) {
	s := &source{dir: dir, size: size, sums: make([]uint32, files), random: rand.NewChaCha8([32]byte{})}
	for i := range files {
		if err := s.write(i); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (s *source) write(i int) error {
	data, path := make([]byte, s.size), filepath.Join(s.dir, fileName(i))
	_, _ = s.random.Read(data) // It never fails.
	s.sums[i] = crc32.ChecksumIEEE(data)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o644)
}

// change rewrites one file in a hundred.
func (s *source) change() error {
	for _, i := range rand.New(s.random).Perm(len(s.sums))[:max(1, len(s.sums)/100)] {
		if err := s.write(i); err != nil {
			return err
		}
	}
	return nil
}

// check compares a delivered folder with the source.
func (s *source) check(dir string) error {
	for i, want := range s.sums {
		path := filepath.Join(dir, fileName(i))
		data, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		if crc32.ChecksumIEEE(data) != want {
			return fmt.Errorf("%s has the wrong bytes", path)
		}
	}
	return nil
}
