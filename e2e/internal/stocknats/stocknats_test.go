//go:build slow

package stocknats_test

import (
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/e2e/internal/stocknats"
)

func TestSlowEachVersionIsTheOneAskedFor(t *testing.T) {
	for _, version := range []string{stocknats.V2_9, stocknats.V2_11, stocknats.V2_10, stocknats.V2_12} {
		t.Run(version, func(t *testing.T) {
			s := stocknats.Start(t, version, "")
			s.Restart()
			nc, err := nats.Connect(s.URL)
			require.NoError(t, err)
			defer nc.Close()
			require.Equal(t, version, nc.ConnectedServerVersion())
			_, err = nc.Request("$JS.API.INFO", nil, nats.DefaultTimeout)
			require.Error(t, err, "JetStream is off unless it is asked for")
		})
	}
}
