package settings

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"
)

// apply returns the flags that end up set for a command line.
func apply(t *testing.T, line string, env map[string]string, file string) (map[string]string, error) {
	t.Helper()
	root, serve, worker := &cobra.Command{Use: "root"}, &cobra.Command{Use: "serve"}, &cobra.Command{Use: "worker"}
	root.AddCommand(serve, worker)
	root.PersistentFlags().String(ConfigFlag, "", "")
	root.PersistentFlags().String("server", "", "")
	AlsoFromEnv(root.PersistentFlags(), "server", "NATS_URL")
	serve.Flags().String("retention", "", "")
	serve.Flags().Bool("sync-always", false, "")
	serve.Flags().Int("replicas", 0, "")
	serve.Flags().StringSlice("routes", nil, "")
	worker.Flags().String("name", "", "")

	path := filepath.Join(t.TempDir(), "blobbus.yaml")
	require.NoError(t, os.WriteFile(path, []byte(file), 0o600))
	cmd, args, err := root.Find(strings.Fields(line))
	require.NoError(t, err)
	require.NoError(t, cmd.ParseFlags(append(args, "--config", path)))
	err = Apply(cmd, func(name string) (string, bool) { return env[name], true })

	got := map[string]string{}
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		if f.Changed && f.Name != ConfigFlag {
			got[f.Name] = f.Value.String()
		}
	})
	return got, err
}

func TestFlagBeatsVariableBeatsFile(t *testing.T) {
	const file = "server: file\nserve:\n  server: section\n"
	for _, c := range []struct {
		line string
		env  map[string]string
		want string
	}{
		{"serve --server flag", map[string]string{"BLOBBUS_SERVER": "own"}, "flag"},
		{"serve", map[string]string{"BLOBBUS_SERVER": "own", "NATS_URL": "second"}, "own"},
		{"serve", map[string]string{"NATS_URL": "second"}, "second"},
		{"serve", nil, "section"},
		{"worker", nil, "file"},
	} {
		got, err := apply(t, c.line, c.env, file)
		require.NoError(t, err)
		require.Equal(t, map[string]string{"server": c.want}, got)
	}
}

func TestFileReadsHoweverItIsSpelt(t *testing.T) {
	const plain = "retention: 1800s\nsync-always: true\nroutes: a,b\n"
	utf16 := "\xff\xfe"
	for _, r := range plain {
		utf16 += string(r) + "\x00"
	}
	for _, file := range []string{
		plain, utf16, "\ufeff" + strings.ReplaceAll(plain, "\n", "\r\n"),
		"# Flink's key\nblob.retention.interval: 1800\nSync_Always: yes\nroutes: [a, b]\nname: w1\nworker:\n",
		"blob:\n  retention:\n    interval: '1800'\nserve.sync-always: ON\n---\nserve:\n  routes:\n    - a\n    - b\n  replicas:\n",
		`{"retention": "1800s", "sync-always": true, "routes": ["a", "b"]}`,
	} {
		got, err := apply(t, "serve", nil, file)
		require.NoError(t, err, file)
		require.Equal(t, map[string]string{"retention": "1800s", "sync-always": "true", "routes": "[a,b]"}, got, file)
	}
	for _, file := range []string{"", "# nothing\n", "---\n"} {
		got, err := apply(t, "serve", nil, file)
		require.NoError(t, err)
		require.Empty(t, got)
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for file, want := range map[string]string{
		"\nretension: 5m":                           `line 2: unknown key "retension": the nearest is "retention"`,
		"serve:\n  replica: 3":                      `line 2: unknown key "serve.replica": the nearest is "serve.replicas"`,
		"worker:\n  retention: 5m":                  `unknown key "worker.retention"`,
		"blob.retention.intervall: 5":               `the nearest is "blob.retention.interval"`,
		"replicas: three":                           `line 1: replicas: invalid value "three"`,
		"sync-always: maybe":                        "write true or false",
		"replicas: 1\nreplicas: 3":                  "line 2: replicas was already set on line 1",
		"retention: 1m\nblob.retention.interval: 5": "line 2: blob.retention.interval and retention",
		"token = s3cret":                            `line 1: write each setting as "key: value"`,
		"routes: [[a]]":                             "takes a value or a list",
		"serve: &loop\n  routes: *loop":             "takes a value or a list",
		"serve:\n\treplicas: 3":                     "line 2: found character that cannot start any token: the file has tabs",
		"server: *s3cret":                           "put it in quotes",
		"server: !s3cret":                           "put it in quotes",
		strings.Repeat("#", maxFileSize+1):          "too large",
	} {
		_, err := apply(t, "serve", nil, file)
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "s3cret")
	}
	_, err := apply(t, "serve", map[string]string{"BLOBBUS_SYNC_ALWAYS": "maybe"}, "")
	require.ErrorContains(t, err, `BLOBBUS_SYNC_ALWAYS: invalid value "maybe"`)
}
