package wire

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/bus"
)

func TestLocationIsRefusedForEachFault(t *testing.T) {
	const size = 3 * MinChunk
	good := Location{Bucket: "ns_artifacts_0", Upload: NewID(), ChunkSize: MinChunk, First: 5, Last: 7, Stored: size}
	require.NoError(t, good.Check("ns", size))
	for fault, spoil := range map[string]func(*Location){
		"another namespace":       func(l *Location) { l.Bucket = "other_artifacts_0" },
		"a wildcard":              func(l *Location) { l.Upload = ">" },
		"no chunk size":           func(l *Location) { l.ChunkSize = 0 },
		"too few sequences":       func(l *Location) { l.Last = 6 },
		"an index with no stride": func(l *Location) { l.Index = []uint64{0} },
		"smaller with no codec":   func(l *Location) { l.Stored-- },
	} {
		bad := good
		spoil(&bad)
		require.ErrorIs(t, bad.Check("ns", size), bus.ErrInvalid, fault)
	}
}

func TestKeySurvivesItsTextWhateverTheJob(t *testing.T) {
	for _, job := range []string{"plain", "a/b", "..", "-flag", "100%", "é *>"} {
		key := NewKey(job, Message, nil, NewID())
		parsed, err := ParseKey(key.String())
		require.NoError(t, err, job)
		require.Equal(t, key, parsed)
	}
}

func TestBehindGivesItsRevisionWhateverItsWording(t *testing.T) {
	for _, err := range []error{
		fmt.Errorf("hold: %w", Behind(42)),
		&bus.Error{Code: "behind", Message: "reworded", Value: 42},
		&bus.Error{Code: "behind", Message: "the call may be a late repeat: send it again with seen 42"}, // from release 1
	} {
		revision, behind := IsBehind(err)
		require.True(t, behind, err)
		require.EqualValues(t, 42, revision)
	}
	_, behind := IsBehind(ErrFull)
	require.False(t, behind)
}
