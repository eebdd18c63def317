package objectstore_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/objectstore"
	"github.com/blobbus/blobbus/objectstore/server"
)

func TestDeleteIfSparesWhatItsConditionRefusedOrDidNotSee(t *testing.T) {
	t.Parallel()
	in, data := start(t, server.Config{}), random(1, 100)
	key := put(t, in, data).Key
	for _, cond := range []func(objectstore.Info) bool{
		func(objectstore.Info) bool { return false },
		func(objectstore.Info) bool {
			require.NoError(t, in.Blobs.Delete(t.Context(), key))
			return put(t, in, data).Key == key
		},
	} {
		require.NoError(t, in.Blobs.DeleteIf(t.Context(), key, cond))
		requireBlob(t, in.Blobs, key, data)
	}
	require.NoError(t, in.Blobs.DeleteIf(t.Context(), key, func(info objectstore.Info) bool { return info.Size == 100 }))
	in.WaitEmpty()
}
