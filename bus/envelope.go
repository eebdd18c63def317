package bus

import "github.com/vmihailenco/msgpack/v5"

const (
	// version changes only when a reader of the old version would misread
	// the new one. A new field is no such change: unknown ones are skipped.
	version = 1

	// maxMessage bounds a call, an answer or an event, whatever NATS allows.
	maxMessage = 1 << 20
)

type envelope[Body any] struct {
	Version int    `msgpack:"v"`
	Body    Body   `msgpack:"body,omitempty"`
	Error   *Error `msgpack:"error,omitempty"`
}

func (b *Bus) seal(body any) ([]byte, error) {
	raw, err := Marshal(body)
	if err != nil {
		return nil, err
	}
	data, err := Marshal(envelope[msgpack.RawMessage]{Version: version, Body: raw})
	if err != nil {
		return nil, err
	}
	limit := int64(maxMessage)
	if allowed := b.nc.MaxPayload(); allowed > 0 {
		limit = min(limit, allowed)
	}
	if int64(len(data)) > limit {
		return nil, Errorf(ErrInvalid, "a message of %d bytes is over the limit of %d: send large values as blobs", len(data), limit)
	}
	return data, nil
}

func sealError(cause error) ([]byte, error) {
	return Marshal(envelope[msgpack.RawMessage]{Version: version, Error: toWire(cause)})
}

func open[Body any](data []byte) (body Body, err error) {
	if len(data) > maxMessage {
		return body, Errorf(ErrInvalid, "a message of %d bytes is over the limit of %d", len(data), maxMessage)
	}
	var e envelope[msgpack.RawMessage]
	switch err := Unmarshal(data, &e); {
	case err != nil:
		return body, err
	case e.Version > version:
		return body, Errorf(ErrVersion, "a message has version %d and this Blobbus knows version %d: upgrade it", e.Version, version)
	case e.Version < 1:
		return body, Errorf(ErrInvalid, `a message has no version: send {"v": %d, "body": …} as msgpack`, version)
	case e.Error != nil:
		return body, e.Error
	case len(e.Body) == 0:
		return body, nil
	}
	err = Unmarshal(e.Body, &body)
	return body, err
}
