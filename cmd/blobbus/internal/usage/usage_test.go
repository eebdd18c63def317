package usage

import (
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/objectstore"
)

func TestPositionalFollowsTheUseLine(t *testing.T) {
	logs := &cobra.Command{Use: "logs WORKER [FILE]"}
	require.EqualError(t, Positional(logs, nil), "missing WORKER")
	require.NoError(t, Positional(logs, []string{"w1"}))
	require.EqualError(t, Positional(logs, []string{"w1", "a", "b"}), `unexpected argument "b"`)
	require.NoError(t, Positional(&cobra.Command{Use: "rm KEY..."}, []string{"a", "b", "c"}))
}

func TestSubjectsThatNATSWouldDropAreRefused(t *testing.T) {
	subject, err := ParseSubject(" a.*.> ", true)
	require.NoError(t, err)
	require.Equal(t, "a.*.>", subject)
	for _, text := range []string{"", "a..b", "a b", "a.*", "a.>"} {
		_, err := ParseSubject(text, false)
		require.ErrorAs(t, err, new(Error), text)
	}
}

func TestOnlyInvalidInputBlamesTheArguments(t *testing.T) {
	require.ErrorAs(t, BlameArguments(objectstore.ErrInvalid), new(Error))
	require.NotErrorAs(t, BlameArguments(objectstore.ErrNotFound), new(Error))
}
