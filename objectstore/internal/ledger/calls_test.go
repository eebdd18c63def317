package ledger

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

func TestRecordRemembersACrowdsCallsForAMomentAndWithinItsRoom(t *testing.T) {
	call := func(r *Record, client uint64) (*Record, error) {
		return InOrder(wire.Caller{ID: client, Seq: 1}, "hold", client, Unchanged)(r)
	}
	r, now := &Record{}, Time(1)
	for client := range uint64(100) {
		next, err := call(r, client+1)
		require.NoError(t, err)
		r = forgetCalls(next, now, 1<<20)
	}
	require.Len(t, r.Calls, 100)
	require.Len(t, forgetCalls(r, now, 40*lastCallSize).Calls, 40)

	r = forgetCalls(r, now.Add(2*callMemory), 1<<20)
	require.Len(t, r.Calls, keptCalls)
	_, err := call(r, 100-keptCalls)
	revision, behind := wire.IsBehind(err)
	require.True(t, behind, "a forgotten call may be a late repeat")
	require.EqualValues(t, 100-keptCalls+1, revision)
}
