package provision

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nkeys"
	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/bus/embedded"
	"github.com/blobbus/blobbus/objectstore/internal/jsapi"
	"github.com/blobbus/blobbus/objectstore/internal/tier"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// connect starts NATS on one node or more, and returns its JetStream.
func connect(t *testing.T, nodes int, conf string, login ...nats.Option) *jsapi.API {
	t.Helper()
	cfg := embedded.Config{Dir: t.TempDir(), ConfigFile: filepath.Join(t.TempDir(), "nats.conf")}
	require.NoError(t, os.WriteFile(cfg.ConfigFile, []byte(conf), 0o600))
	var running interface {
		URL() string
		Close() error
	}
	var err error
	if nodes == 1 {
		running, err = embedded.Start(cfg)
	} else {
		running, err = embedded.StartCluster(cfg, nodes)
	}
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, running.Close()) })
	nc, err := nats.Connect(running.URL(), append(login, nats.Timeout(time.Minute))...)
	require.NoError(t, err)
	t.Cleanup(nc.Close)
	b, err := bus.New(nc, "")
	require.NoError(t, err)
	api, err := jsapi.New(b, "")
	require.NoError(t, err)
	return api
}

// connectLimited returns an account with limits, as a configuration file gives them.
func connectLimited(t *testing.T, nodes int, limits string) *jsapi.API {
	t.Helper()
	conf := fmt.Sprintf("accounts { A { users: [{user: u, password: u}], jetstream { %s } } }", limits)
	return connect(t, nodes, conf, nats.UserInfo("u", "u"))
}

// connectTiered returns an account with tiers, which only an operator can give.
func connectTiered(t *testing.T, nodes int, tiers jwt.JetStreamTieredLimits) *jsapi.API {
	t.Helper()
	newKey := func(prefix nkeys.PrefixByte) (nkeys.KeyPair, string) {
		pair, err := nkeys.CreatePair(prefix)
		require.NoError(t, err)
		public, err := pair.PublicKey()
		require.NoError(t, err)
		return pair, public
	}
	sign := func(claims jwt.Claims, signer nkeys.KeyPair) string {
		token, err := claims.Encode(signer)
		require.NoError(t, err)
		return token
	}
	operator, operatorID := newKey(nkeys.PrefixByteOperator)
	_, systemID := newKey(nkeys.PrefixByteAccount)
	account, accountID := newKey(nkeys.PrefixByteAccount)
	user, userID := newKey(nkeys.PrefixByteUser)
	claims := jwt.NewAccountClaims(accountID)
	claims.Limits.JetStreamTieredLimits = tiers
	conf := fmt.Sprintf("operator: %q\nsystem_account: %s\nresolver: MEMORY\nresolver_preload: {%s: %q, %s: %q}",
		sign(jwt.NewOperatorClaims(operatorID), operator), systemID,
		systemID, sign(jwt.NewAccountClaims(systemID), operator), accountID, sign(claims, operator))
	token := sign(jwt.NewUserClaims(userID), account)
	return connect(t, nodes, conf, nats.UserJWT(func() (string, error) { return token, nil }, user.Sign))
}

func run(t *testing.T, api *jsapi.API, cfg Config) (tier.Plan, error) {
	cfg.MemoryQuota = 16 << 20
	return Run(t.Context(), api, cfg, slog.New(slog.DiscardHandler))
}

func TestEachStreamIsSizedFromItsOwnTier(t *testing.T) {
	t.Parallel()
	api := connectTiered(t, 3, jwt.JetStreamTieredLimits{
		"R1": {DiskStorage: 1e9, Streams: -1, MaxBytesRequired: true},
		"R3": {DiskStorage: 10e9, Streams: -1, MaxBytesRequired: true},
	})
	first, err := run(t, api, Config{})
	require.NoError(t, err)
	require.Equal(t, 3, first.Replicas)
	require.Len(t, first.Configs, 8, "the account has no memory")
	require.EqualValues(t, int64(1e9)/2/6, first.Configs["blobbus_artifacts_0"].MaxBytes)
	require.EqualValues(t, int64(10e9)/2/3, first.Configs[wire.HABucket("blobbus", wire.Artifacts)].MaxBytes)

	second, err := run(t, api, Config{})
	require.NoError(t, err)
	for name, cfg := range first.Configs {
		require.Equal(t, cfg.MaxBytes, second.Configs[name].MaxBytes, "a restart keeps the share of %s", name)
	}
}

func TestAccountWithOnlyOneTier(t *testing.T) {
	t.Parallel()
	limits := jwt.JetStreamLimits{DiskStorage: 1e9, Streams: -1}
	api := connectTiered(t, 1, jwt.JetStreamTieredLimits{"R1": limits})
	plan, err := run(t, api, Config{})
	require.NoError(t, err)
	require.Equal(t, 1, plan.Replicas)

	_, err = run(t, connectTiered(t, 1, jwt.JetStreamTieredLimits{"R3": limits}), Config{})
	require.ErrorContains(t, err, "has no R1 tier")
}

func TestMemoryBucketNeverTakesTheLastStream(t *testing.T) {
	t.Parallel()
	for range 6 {
		plan, err := run(t, connectLimited(t, 1, "max_streams: 5"), Config{})
		require.NoError(t, err)
		require.Len(t, plan.Configs, 4)
		require.Empty(t, plan.Layout.Buckets[wire.Memory])
	}
}

func TestTooSmallAnAccountIsToldWhatItNeeds(t *testing.T) {
	t.Parallel()
	_, err := run(t, connectLimited(t, 1, "max_streams: 4"), Config{})
	require.ErrorContains(t, err, "allows 4 streams, and needs 5")
	_, err = run(t, connectLimited(t, 1, "max_file: 64MB"), Config{LocalQuota: 1 << 30})
	require.ErrorContains(t, err, "lower the quota, or raise the limit of this NATS account")
}

func TestForeignStreamAndLaterFormatAreRefused(t *testing.T) {
	t.Parallel()
	api := connect(t, 1, "")
	plan, err := run(t, api, Config{})
	require.NoError(t, err)
	for format, want := range map[string]string{"": "is not Blobbus's", "99": "upgrade it"} {
		cfg := plan.Configs["blobbus_artifacts_0"]
		cfg.Metadata = map[string]string{formatKey: format}
		require.NoError(t, api.Do(t.Context(), "STREAM.UPDATE."+cfg.Name, cfg, nil))
		_, err = run(t, api, Config{})
		require.ErrorContains(t, err, want)
	}
}

func TestLoweredLimitStaysAboveWhatIsStored(t *testing.T) {
	const gib = 1 << 30
	for _, c := range []struct{ current, stored, wanted, want int64 }{
		{current: 9 * gib, stored: 5 * gib, wanted: gib, want: 6 * gib},
		{current: -1, stored: 5 * gib, wanted: gib, want: 6 * gib},
		{current: 5 * gib, stored: 5 * gib, wanted: gib, want: 5 * gib},
		{current: gib, stored: gib, wanted: 9 * gib, want: 9 * gib},
		{current: gib, stored: gib, wanted: 0, want: -1},
	} {
		info := &jetstream.StreamInfo{Config: jetstream.StreamConfig{MaxBytes: c.current}, State: jetstream.StreamState{Bytes: uint64(c.stored)}}
		require.Equal(t, c.want, safeLimit(info, c.wanted), "%+v", c)
	}
}
