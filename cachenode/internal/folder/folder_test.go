package folder

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/bus"
)

func TestOneUserAtATimeOfOneNamespaceAndVersion(t *testing.T) {
	dir, format := t.TempDir(), Format{Version: 2, Namespace: "a", Node: "first"}
	unlock, err := Lock(dir, format)
	require.NoError(t, err)
	_, err = Lock(dir, format)
	require.ErrorIs(t, err, ErrLocked)
	require.NoError(t, unlock())

	_, err = Lock(dir, Format{Version: 2, Namespace: "b"})
	require.ErrorIs(t, err, bus.ErrInvalid)
	_, err = Lock(dir, Format{Version: 1, Namespace: "a"})
	require.ErrorIs(t, err, bus.ErrVersion)

	format.Node = "second"
	unlock, err = Lock(dir, format)
	require.NoError(t, err)
	defer func() { require.NoError(t, unlock()) }()
	stored, err := Read(dir, 2)
	require.NoError(t, err)
	require.Equal(t, "second", stored.Node)
}
