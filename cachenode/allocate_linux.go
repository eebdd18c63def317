package cachenode

import (
	"os"

	"golang.org/x/sys/unix"
)

// allocate gives a file its blocks ahead of the writes, which makes those faster.
// Its size stays, since that is where a download resumes. A file system that is
// full or cannot do it says so, or manages, at the writes.
func allocate(f *os.File, size int64) {
	_ = unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, size)
}
