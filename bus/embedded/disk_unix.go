//go:build unix

package embedded

import "golang.org/x/sys/unix"

// errNoSpace is what a write to a full disk fails with.
const errNoSpace = unix.ENOSPC

// freeSpace returns how many more bytes the disk under dir takes.
func freeSpace(dir string) (int64, error) {
	var disk unix.Statfs_t
	err := unix.Statfs(dir, &disk)
	if err == nil && disk.Blocks == 0 { // Some network file systems state no size.
		err = unix.ENOTSUP
	}
	return int64(disk.Bavail * uint64(disk.Bsize)), err
}
