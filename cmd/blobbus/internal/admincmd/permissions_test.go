package admincmd

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/cmd/blobbus/internal/cli"
)

func TestAReceiverCannotWriteAndASenderCannotDelete(t *testing.T) {
	granted := func(role string) string {
		var out strings.Builder
		a := &cli.App{Namespace: "ns", Domain: "hub"}
		a.Stdout = &out
		cmd := permissionsCommand(a)
		require.NoError(t, cmd.RunE(cmd, []string{role}))
		return out.String()
	}
	require.Contains(t, granted("receiver"), "$JS.hub.API.DIRECT.GET.OBJ_ns_artifacts_ha")
	require.NotContains(t, granted("receiver"), "$O.")
	require.Contains(t, granted("sender"), "$O.ns_messages_0.C.*")
	require.NotRegexp(t, `call\.(delete|>)|PURGE`, granted("sender"))
}
