package state

import (
	"errors"

	"github.com/blobbus/blobbus/bus"
)

var (
	// ErrReplaced means that another worker has opened the same job and name,
	// or that the job was finished. This worker can commit nothing more.
	ErrReplaced = errors.New("the worker was replaced")

	// ErrClosed means that the Store was used after Close.
	ErrClosed = errors.New("the state store is closed")
)

func invalidf(format string, args ...any) error {
	return bus.Errorf(bus.ErrInvalid, format, args...)
}
