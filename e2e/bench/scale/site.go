package main

import "github.com/blobbus/blobbus/e2e/internal/proc"

const job = "scale"

// A site is one installation with default settings.
type site struct {
	proc.Site
	stored int // artifacts, which are payload(0) and so on
}
