//go:build !unix

package main

import (
	"errors"
	"os"
)

var errNoPause = errors.New("this system cannot pause a process: use Linux or macOS")

func pause(*os.Process) error  { return errNoPause }
func resume(*os.Process) error { return errNoPause }
