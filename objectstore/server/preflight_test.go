package server

import (
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/bus"
)

func TestOldNATSIsRefused(t *testing.T) {
	for version, old := range map[string]bool{"1.4.1": true, "2.9.25": true, "2.10.29": true, "2.11.0-beta": false, "2.15.3": false, "3.0.0": false} {
		require.Equal(t, old, checkVersion(version) != nil, version)
	}
}

func TestImpossibleSettingsAreRefused(t *testing.T) {
	for _, cfg := range []Config{{Retention: -1}, {Replicas: 6}, {LocalBuckets: 65}, {JobQuota: -1}, {Namespace: "a.b"}, {Domain: "a b"}} {
		_, err := Start(t.Context(), &nats.Conn{}, cfg)
		require.ErrorIs(t, err, bus.ErrInvalid, "%+v", cfg)
	}
}
