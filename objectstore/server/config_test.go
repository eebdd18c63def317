package server

import (
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/bus"
)

func TestImpossibleSettingsAreRefused(t *testing.T) {
	for _, cfg := range []Config{{Retention: -1}, {Replicas: 6}, {LocalBuckets: 65}, {JobQuota: -1}, {MaxBlobSize: 2 << 40}, {Namespace: "a.b"}, {Domain: "a b"}} {
		_, err := Start(t.Context(), &nats.Conn{}, cfg)
		require.ErrorIs(t, err, bus.ErrInvalid, "%+v", cfg)
	}
}
