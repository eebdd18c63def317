package provision

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOldNATSIsRefused(t *testing.T) {
	for version, old := range map[string]bool{"1.4.1": true, "2.9.25": true, "2.10.29": true, "2.11.0-beta": false, "2.15.3": false, "3.0.0": false} {
		require.Equal(t, old, checkVersion(version) != nil, version)
	}
}
