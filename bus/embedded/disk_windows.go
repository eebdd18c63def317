package embedded

import "golang.org/x/sys/windows"

// errNoSpace is what a write to a full disk fails with.
const errNoSpace = windows.ERROR_DISK_FULL

// freeSpace returns how many more bytes the disk under dir takes.
func freeSpace(dir string) (int64, error) {
	path, err := windows.UTF16PtrFromString(dir)
	if err != nil {
		return 0, err
	}
	var free uint64
	err = windows.GetDiskFreeSpaceEx(path, &free, nil, nil)
	return int64(free), err
}
