//go:build unix && slow

package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// It is slow because the files of a put that was killed are held for up to a minute.
func TestSlowStablePathIsAlwaysWholeAndNamesLeakNothing(t *testing.T) {
	s := short(t)
	s.names, s.faults, s.patience = true, 30, 2*time.Minute
	v, err := runChaos(t.Context(), s)
	require.NoError(t, err)
	v.print(t.Output())
	assert.True(t, v.clean())
	for _, op := range nameOperations {
		assert.Positive(t, v.journal.done[op], op)
	}
}
