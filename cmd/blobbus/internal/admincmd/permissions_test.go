package admincmd

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAReceiverCannotWriteAndASenderCannotDelete(t *testing.T) {
	publish := func(role string) string {
		g := newGrant("ns", "hub", 1)
		require.True(t, g.add(role))
		return strings.Join(g.Publish, " ")
	}
	require.Contains(t, publish("receiver"), "$JS.hub.API.DIRECT.GET.OBJ_ns_artifacts_ha")
	require.NotContains(t, publish("receiver"), "$O.")
	require.Contains(t, publish("sender"), "$O.ns_messages_0.C.*")
	require.NotRegexp(t, `call\.(delete|>)|PURGE`, publish("sender"))
}
