// Package wire holds what a BlobClient and a BlobServer must agree on: keys,
// names, limits, errors and messages.
package wire

import (
	"errors"
	"fmt"

	"github.com/blobbus/blobbus/bus"
)

// The errors that package objectstore documents.
var (
	ErrNotFound    = &bus.Error{Code: "not_found", Message: "no such blob"}
	ErrHeld        = &bus.Error{Code: "held", Message: "the blob is held"}
	ErrFull        = &bus.Error{Code: "full", Message: "the store is full"}
	ErrLost        = &bus.Error{Code: "lost", Message: "the blob has no good copy"}
	ErrCorrupt     = &bus.Error{Code: "corrupt", Message: "the bytes do not match their checksum"}
	ErrConflict    = &bus.Error{Code: "conflict", Message: "changed by someone else"}
	ErrNoServer    = &bus.Error{Code: "no_server", Message: "no BlobServer answers"}
	ErrUnavailable = &bus.Error{Code: "unavailable", Message: "the store is unavailable"}
	ErrExpired     = &bus.Error{Code: "expired", Message: "the upload was swept"}
	ErrDamaged     = &bus.Error{Code: "damaged", Message: "the ledger is damaged"}
	ErrChanged     = &bus.Error{Code: "changed", Message: "the source changed while it was read"}
)

// ErrBucketDown tells a writer that repeating the call will not help, but
// uploading to another bucket may. Users see it as ErrUnavailable.
var ErrBucketDown = &bus.Error{Code: "bucket_down", Message: "the bucket does not answer"}

const (
	behindCode = "behind"
	// Release 1 sends and reads the revision only as part of this text.
	behindFormat = "the call may be a late repeat: send it again with seen %d"
)

// Behind refuses a call whose Caller has seen too old a revision.
func Behind(revision uint64) error {
	return &bus.Error{Code: behindCode, Message: fmt.Sprintf(behindFormat, revision), Value: revision}
}

// IsBehind returns the revision that an error from Behind names.
func IsBehind(err error) (revision uint64, ok bool) {
	behind, ok := errors.AsType[*bus.Error](err)
	if !ok || behind.Code != behindCode {
		return 0, false
	}
	if behind.Value != 0 {
		return behind.Value, true
	}
	_, err = fmt.Sscanf(behind.Message, behindFormat, &revision)
	return revision, err == nil
}

// ErrDurableLog refuses an HA copy of a log.
var ErrDurableLog = Invalid("a log is never copied to the HA tier: store it as an artifact to make it durable")

// Invalid returns an error for input that can never work.
func Invalid(format string, args ...any) error {
	return bus.Errorf(bus.ErrInvalid, format, args...)
}

// TooLarge returns the error for a blob over the size limit.
func TooLarge(limit int64) error {
	return Invalid("the blob is over the limit of %d bytes: split it, or raise the BlobServer's limit", limit)
}

// NotFound returns the error for a key that the ledger does not have.
func NotFound(key Key) error {
	return bus.Errorf(ErrNotFound, "no blob %s: it was deleted, its holds ran out, or it was never stored", key)
}

// Lost returns the error for a blob whose every copy is missing or damaged.
func Lost(key Key) error {
	return bus.Errorf(ErrLost, "blob %s has no good copy left: put it again", key)
}
