package connection

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nkeys"
	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/bus/embedded"
)

func write(t *testing.T, name string, data []byte) string {
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return path
}

// startWithOperator runs a nats-server that admits one user, by its JWT and seed.
func startWithOperator(t *testing.T) (url, token, seed string) {
	var pairs []nkeys.KeyPair
	var ids []string
	for _, prefix := range []nkeys.PrefixByte{nkeys.PrefixByteOperator, nkeys.PrefixByteAccount, nkeys.PrefixByteAccount, nkeys.PrefixByteUser} {
		pair, err := nkeys.CreatePair(prefix)
		require.NoError(t, err)
		id, err := pair.PublicKey()
		require.NoError(t, err)
		pairs, ids = append(pairs, pair), append(ids, id)
	}
	const operator, system, account, user = 0, 1, 2, 3
	sign := func(claims jwt.Claims, signer int) string {
		token, err := claims.Encode(pairs[signer])
		require.NoError(t, err)
		return token
	}
	conf := fmt.Appendf(nil, "operator: %q\nsystem_account: %s\nresolver: MEMORY\nresolver_preload: {%s: %q, %s: %q}",
		sign(jwt.NewOperatorClaims(ids[operator]), operator), ids[system],
		ids[system], sign(jwt.NewAccountClaims(ids[system]), operator), ids[account], sign(jwt.NewAccountClaims(ids[account]), operator))
	server, err := embedded.Start(embedded.Config{ConfigFile: write(t, "nats.conf", conf)})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, server.Close()) })
	userSeed, err := pairs[user].Seed()
	require.NoError(t, err)
	return server.URL(), sign(jwt.NewUserClaims(ids[user]), account), string(userSeed)
}

func TestContextsGiveCredentialsInEveryForm(t *testing.T) {
	url, token, seed := startWithOperator(t)
	creds, err := jwt.FormatUserConfig(token, []byte(seed))
	require.NoError(t, err)
	file, encoded := write(t, "user.creds", creds), base64.StdEncoding.EncodeToString(creds)
	t.Setenv("TEST_CREDS", string(creds))
	t.Setenv("TEST_SEED", seed)
	type fields = map[string]string
	dial := func(flags Settings, context fields) error {
		context["url"] = url
		data, err := json.Marshal(context)
		require.NoError(t, err)
		flags.Context = write(t, "context.json", data)
		nc, _, err := flags.Dial(slog.New(slog.DiscardHandler))
		nc.Close()
		return err
	}

	for name, context := range map[string]fields{
		"a path":               {"creds": file},
		"a file URL":           {"creds": "file://" + file},
		"a variable":           {"creds": "env://TEST_CREDS"},
		"embedded":             {"creds": "data:;base64," + encoded},
		"a JWT and a seed":     {"user_jwt": token, "user_seed": seed},
		"a seed in a variable": {"user_jwt": token, "user_seed": "env://TEST_SEED"},
	} {
		require.NoError(t, dial(Settings{}, context), name)
	}
	require.NoError(t, dial(Settings{Creds: file}, fields{"creds": "env://TEST_UNSET"}), "a login by flags replaces the context's")
	require.ErrorContains(t, dial(Settings{}, fields{"creds": "env://TEST_UNSET"}), "TEST_UNSET")
	require.ErrorContains(t, dial(Settings{}, fields{"creds": "/absent.creds"}), "/absent.creds")

	for name, err := range map[string]error{
		"cut short":           dial(Settings{}, fields{"creds": "data:;base64," + encoded[:400]}),
		"over several lines":  dial(Settings{}, fields{"creds": "data:;base64," + encoded[:76] + "\n" + encoded[76:]}),
		"not encoded":         dial(Settings{}, fields{"creds": string(creds)}),
		"a seed as a path":    dial(Settings{}, fields{"nkey": seed}),
		"embedded, as a flag": dial(Settings{Creds: "data:;base64," + encoded}, fields{}),
	} {
		require.Error(t, err, name)
		for _, secret := range []string{encoded[:40], seed} {
			require.NotContains(t, err.Error(), secret, name)
		}
	}
}
