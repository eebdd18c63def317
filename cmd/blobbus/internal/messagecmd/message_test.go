package messagecmd

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/cmd/blobbus/internal/usage"
)

func TestHeadersCannotBreakOutOfTheirLine(t *testing.T) {
	msg, err := messageEnvelope("render", []string{"Trace-Id: 7", "Trace-Id:a:b"})
	require.NoError(t, err)
	require.Equal(t, []string{"7", "a:b"}, msg.Header.Values("Trace-Id"))
	for _, header := range []string{"no colon", ":7", "two words:7", "A:1\r\nB:2"} {
		_, err := messageEnvelope("render", []string{header})
		require.ErrorAs(t, err, new(usage.Error), header)
	}
}
