package client

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/logship/internal/wire"
)

func TestCursorKeepsTheFirstPagesRangeAndFitsOnlyItsOwnKindOfQuery(t *testing.T) {
	first := Request{Query: wire.Query{Op: wire.OpMerge, Since: "10m"}}
	from, err := first.prepare()
	require.NoError(t, err)
	require.NotEqual(t, "10m", from.Since)

	from.Time, from.Lines = 7, 2
	next := Request{Query: wire.Query{Op: wire.OpMerge, Since: "10m"}, Cursor: from.String()}
	got, err := next.prepare()
	require.NoError(t, err)
	require.Equal(t, []any{from, first.Since}, []any{got, next.Since})

	for _, req := range []Request{{Query: wire.Query{Op: wire.OpScan}, Cursor: from.String()}, {Query: wire.Query{Op: wire.OpMerge}, Cursor: "next1.!"}} {
		_, err := req.prepare()
		require.ErrorIs(t, err, bus.ErrInvalid)
	}
}
