//go:build !linux

package cachenode

import "os"

func allocate(*os.File, int64) {}
