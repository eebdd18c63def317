package bench

import (
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/objectstore/blobtest"
)

func TestRunTimesBothSidesAndLeavesNothingBehind(t *testing.T) {
	in := blobtest.Start(t)
	var done, total int64
	results, err := Run(t.Context(), in.Blobs, Config{Size: 1100 << 10, Rounds: 1, Progress: func(d, t int64) { done, total = d, t }})
	require.NoError(t, err)
	require.Equal(t, total, done)
	require.NotEmpty(t, results)
	for _, r := range results {
		require.Positive(t, min(r.Blobbus, r.Stock), r.Work)
	}
	in.WaitEmpty()
	js, err := jetstream.New(in.Conn)
	require.NoError(t, err)
	for name := range js.StreamNames(t.Context()).Name() {
		require.NotContains(t, name, "bench-")
	}
}
