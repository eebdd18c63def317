package stage

import (
	"errors"

	"golang.org/x/sys/unix"
)

// exchange swaps two folders, atomically if the file system can.
func exchange(a, b string) error {
	err := unix.Renameat2(unix.AT_FDCWD, a, unix.AT_FDCWD, b, unix.RENAME_EXCHANGE)
	if errors.Is(err, unix.EINVAL) || errors.Is(err, errors.ErrUnsupported) {
		return exchangeInSteps(a, b)
	}
	return err
}
