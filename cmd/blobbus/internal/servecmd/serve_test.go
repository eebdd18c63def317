package servecmd

import (
	"testing"
	"time"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/objectstore/server"
)

func resolveStore(t *testing.T, args ...string) (server.Config, error) {
	var store storeFlags
	flags := pflag.NewFlagSet("serve", pflag.ContinueOnError)
	store.addFlags(flags)
	require.NoError(t, flags.Parse(args))
	return store.resolve(flags)
}

func TestZeroNeverMeansTheDefault(t *testing.T) {
	config, err := resolveStore(t, "--retention=0", "--scrub-interval=0", "--memory-quota=0")
	require.NoError(t, err)
	require.Equal(t, time.Nanosecond, config.Retention)
	require.Negative(t, config.ScrubInterval)
	require.Negative(t, config.MemoryQuota)

	_, err = resolveStore(t, "--sweep-interval=0")
	require.EqualError(t, err, "--sweep-interval must be more than 0")
}
