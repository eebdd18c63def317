package blobcmd

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/objectstore"
)

func TestAnyFileNameMakesAValidLabel(t *testing.T) {
	require.Equal(t, `app\n.jar`, labelFor("build/app\n.jar"))
	require.Equal(t, strings.Repeat("監", maxLabel/3), labelFor(strings.Repeat("監", maxLabel)))
}

func TestLossOutranksEveryOtherState(t *testing.T) {
	require.Equal(t, "lost", blobState(objectstore.Info{Lost: true, AwaitingCopy: true}))
	require.Equal(t, "unheld", blobState(objectstore.Info{AwaitingCopy: true}))
	require.Equal(t, "copying", blobState(objectstore.Info{RefCount: 1, AwaitingCopy: true}))
}
