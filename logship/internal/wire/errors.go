package wire

import (
	"errors"

	"github.com/blobbus/blobbus/bus"
)

// The kinds of error. Package logship documents those that it exports.
var (
	ErrUnknownWorker error = &bus.Error{Code: "unknown_worker", Message: "no such worker"}
	ErrUnknownFile   error = &bus.Error{Code: "unknown_file", Message: "no such log file"}
	ErrSilent        error = &bus.Error{Code: "silent_worker", Message: "the worker does not answer"}
	ErrGone          error = &bus.Error{Code: "gone_worker", Message: "the worker has gone"}
	ErrDuplicate     error = &bus.Error{Code: "duplicate_worker", Message: "several workers have this name"}
	ErrBusy          error = &bus.Error{Code: "busy", Message: "the worker has too many viewers"}
	ErrMissing       error = &bus.Error{Code: "missing_lines", Message: "the lines are no longer kept"}
	ErrLapsed              = &bus.Error{Code: "lapsed", Message: "the worker has dropped this request, having heard nothing from the viewer for too long: ask again"}
	ErrUnreadable          = &bus.Error{Code: "unreadable", Message: "the log cannot be read"}
)

func Invalidf(format string, args ...any) error { return bus.Errorf(bus.ErrInvalid, format, args...) }

// Errorf returns an error that is kind, with a whole message of its own.
func Errorf(kind error, format string, args ...any) error {
	return bus.Errorf(&bus.Error{Code: CodeOf(kind), Message: kind.Error()}, format, args...)
}

func CodeOf(err error) string {
	if kind, ok := errors.AsType[*bus.Error](err); ok {
		return kind.Code
	}
	return "internal"
}
