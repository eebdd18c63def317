package jsapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// Definite answers from JetStream.
var (
	ErrNoMessage = &bus.Error{Code: "no_message", Message: "no such message"}
	ErrMismatch  = &bus.Error{Code: "mismatch", Message: "the subject's last message is not the expected one"}
	// ErrNoStream comes with wire.ErrUnavailable: a BlobServer makes its own again.
	ErrNoStream = &bus.Error{Code: "no_stream", Message: "no such stream"}
)

// A Mismatch is ErrMismatch with the last sequence that NATS found.
type Mismatch struct{ Last uint64 }

func (Mismatch) Error() string { return ErrMismatch.Message }
func (Mismatch) Unwrap() error { return ErrMismatch }

// ErrDiskFull is a wire.ErrFull for a nats-server whose write has failed for
// lack of space. Such a server takes no more writes until it restarts.
var ErrDiskFull = bus.Errorf(wire.ErrFull, "the disk of the NATS server is full, or was, and JetStream has stopped writing: free some space there, then restart nats-server")

// The codes with which JetStream refuses to make a stream, for [HasCode].
const (
	CodeNoPeers        = 10005
	CodeTooManyStreams = 10027
	CodeNameInUse      = 10058
	CodeNotClustered   = 10074
	CodeNoTier         = 10120
	CodeStreamTooLarge = 10122
)

// The codes that classify turns into errors of our own.
const (
	codeAccountFull       = 10002
	codeServerFull        = 10023
	codeMemoryFull        = 10028
	codeNoMessage         = 10037
	codeOffForAccount     = 10039
	codeNoSequence        = 10043
	codeStorageFull       = 10047
	codeNoStream          = 10059
	codeWrongLastSequence = 10071
	codeOff               = 10076
	codeStoreFailed       = 10077
	codeWriteInFlight     = 10164
)

// decode reads JetStream's answer into resp, which may be nil, or returns the
// error that it holds.
func decode(data []byte, resp any) error {
	// An answer may hold a whole chunk, so parse it twice only if it may be an error.
	if bytes.Contains(data, []byte(`"error"`)) {
		var failure struct {
			Error *jetstream.APIError `json:"error"`
		}
		if json.Unmarshal(data, &failure) == nil && failure.Error != nil {
			return classify(failure.Error)
		}
	}
	if resp == nil {
		return nil
	}
	if err := json.Unmarshal(data, resp); err != nil {
		return fmt.Errorf("JetStream's answer is not what was expected: %w", err)
	}
	return nil
}

// classify turns JetStream's error into the one that callers branch on.
func classify(e *jetstream.APIError) error {
	// JetStream passes the system's text on, under the code of whatever it was doing.
	if strings.Contains(e.Description, "no space left") {
		return ErrDiskFull
	}
	switch e.ErrorCode {
	case codeNoMessage, codeNoSequence:
		return ErrNoMessage
	case codeWrongLastSequence, codeWriteInFlight:
		// NATS gives the number in the description alone.
		if last, err := strconv.ParseUint(strings.TrimPrefix(e.Description, "wrong last sequence: "), 10, 64); err == nil {
			return Mismatch{last}
		}
		return ErrMismatch
	case codeNoStream:
		return bus.Errorf(wire.ErrUnavailable, "JetStream: %w", ErrNoStream)
	case codeAccountFull, codeServerFull, codeMemoryFull, codeStorageFull:
		return bus.Errorf(wire.ErrFull, "JetStream has no room (%s): delete blobs or raise its limits", e.Description)
	case codeStoreFailed:
		if strings.Contains(e.Description, "maximum") {
			return bus.Errorf(wire.ErrFull, "JetStream has no room (%s): delete blobs or raise the quota", e.Description)
		}
	case CodeNotClustered: // Its status is 500, but trying again cannot help.
		return e
	case codeOffForAccount, codeOff:
		return fmt.Errorf("this NATS account has no JetStream: enable it (%w)", e)
	}
	if e.Code >= http.StatusInternalServerError || e.Code == http.StatusTooManyRequests {
		return bus.Errorf(wire.ErrUnavailable, "JetStream is not ready: %w", e)
	}
	return e
}

// HasCode reports whether err holds an error of JetStream with this code.
func HasCode(err error, code jetstream.ErrorCode) bool {
	return errors.Is(err, &jetstream.APIError{ErrorCode: code})
}
