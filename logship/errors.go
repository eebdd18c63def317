package logship

import (
	"errors"

	"github.com/blobbus/blobbus/bus"
)

// Besides these, calls return the errors of package objectstore: ErrInvalid
// for a bad argument, and ErrChanged if a file is truncated during a download.
var (
	// ErrUnknownWorker means that no worker has had the name lately.
	ErrUnknownWorker error = &bus.Error{Code: "unknown_worker", Message: "no such worker"}
	// ErrUnknownFile means that the worker serves no file of that name.
	ErrUnknownFile error = &bus.Error{Code: "unknown_file", Message: "no such log file"}
	// ErrSilent means that the worker is connected and does not answer.
	ErrSilent error = &bus.Error{Code: "silent_worker", Message: "the worker does not answer"}
	// ErrGone means that the worker has stopped, and that no last words can
	// stand in for it.
	ErrGone error = &bus.Error{Code: "gone_worker", Message: "the worker has gone"}
	// ErrDuplicate means that several workers have the name. Each still answers
	// to its [Worker.ID].
	ErrDuplicate error = &bus.Error{Code: "duplicate_worker", Message: "several workers have this name"}
	// ErrBusy means that the worker has all the viewers it allows.
	ErrBusy error = &bus.Error{Code: "busy", Message: "the worker has too many viewers"}
)

func invalidf(format string, args ...any) error { return bus.Errorf(bus.ErrInvalid, format, args...) }

// errorf returns an error that is kind, with a whole message of its own.
func errorf(kind error, format string, args ...any) error {
	return bus.Errorf(&bus.Error{Code: codeOf(kind), Message: kind.Error()}, format, args...)
}

func codeOf(err error) string {
	if kind, ok := errors.AsType[*bus.Error](err); ok {
		return kind.Code
	}
	return "internal"
}
