package rpcoffload

import (
	"errors"
	"fmt"
	"strings"
	"unicode"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/blobbus/blobbus/bus"
)

const (
	// errorHeader marks a reply that reports a failure: "v=1 code=<code> <text>".
	errorHeader  = "Blobbus-Error"
	maxErrorText = 1000
)

func isFailure(h nats.Header, data []byte) bool { return len(h[errorHeader]) > 0 && hasMagic(data) }

// failureMsg is the reply that tells a requester about cause. It has micro's
// error headers too, for requesters without this package.
func failureMsg(cause error) *nats.Msg {
	code := "failed"
	if kind, ok := errors.AsType[*bus.Error](cause); ok && kind.Code != "" {
		code = strings.ReplaceAll(oneLine(kind.Code), " ", "_")
	}
	text := oneLine(cause.Error())
	if text == "" {
		text = code
	}
	return &nats.Msg{
		Header: nats.Header{
			errorHeader:           {"v=1 code=" + code + " " + text},
			micro.ErrorHeader:     {text},
			micro.ErrorCodeHeader: {"500"},
		},
		Data: []byte(magic + " Blobbus reports a failure: see the Blobbus-Error header.\n"),
	}
}

func parseFailure(value string) error {
	version, rest, _ := strings.Cut(oneLine(value), " ")
	if version != "v=1" {
		return fmt.Errorf("%w: %w", ErrRemote, bus.Errorf(bus.ErrVersion, "its report has version %q: upgrade this Blobbus to read it", version))
	}
	code, text, _ := strings.Cut(rest, " ")
	return fmt.Errorf("%w: %w", ErrRemote, &bus.Error{Code: strings.TrimPrefix(code, "code="), Message: text})
}

// oneLine makes text safe for a header and a terminal.
func oneLine(text string) string {
	text = strings.ToValidUTF8(text[:min(len(text), maxErrorText)], "")
	return strings.TrimSpace(strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text))
}
