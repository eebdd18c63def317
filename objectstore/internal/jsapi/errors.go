package jsapi

import (
	"bytes"
	"encoding/json"
	"fmt"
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

func decode(data []byte, resp any) error {
	// Looking first spares parsing a whole chunk twice.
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

func classify(e *jetstream.APIError) error {
	switch e.ErrorCode {
	case 10037, 10043:
		return ErrNoMessage
	case 10071, 10164:
		return ErrMismatch
	case 10059:
		return bus.Errorf(wire.ErrUnavailable, "JetStream: %w", ErrNoStream)
	case 10002, 10023, 10028, 10047: // the account's or the server's limits
		return bus.Errorf(wire.ErrFull, "JetStream has no room (%s): delete blobs or raise its limits", e.Description)
	case 10077:
		if strings.Contains(e.Description, "maximum") || strings.Contains(e.Description, "no space") {
			return bus.Errorf(wire.ErrFull, "JetStream has no room (%s): delete blobs or raise the quota", e.Description)
		}
	case 10074: // a single server, asked for replicas
		return e
	case 10039, 10076:
		return fmt.Errorf("this NATS account has no JetStream: enable it (%w)", e)
	}
	if e.Code >= 500 || e.Code == 429 {
		return bus.Errorf(wire.ErrUnavailable, "JetStream is not ready: %w", e)
	}
	return e
}
