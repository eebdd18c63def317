//go:build slow

package e2e_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Go raises a service to whatever this module or any of its dependencies asks
// for. The other tests run at these floors, because go.mod names them.
func TestSlowAdoptingTheLibraryRaisesNothingAboveTheREADMEsFloors(t *testing.T) {
	t.Parallel()
	readme, err := os.ReadFile("../README.md")
	require.NoError(t, err)
	floors := regexp.MustCompile(`need Go (\S+) and nats\.go (\S+) or later`).FindStringSubmatch(string(readme))
	require.NotNil(t, floors, "the README states no floors")
	root, err := filepath.Abs("..")
	require.NoError(t, err)
	sums, err := os.ReadFile("../go.sum")
	require.NoError(t, err)

	service, own := t.TempDir(), strings.TrimSuffix(module, "/")
	for name, text := range map[string]string{
		"go.mod":  fmt.Sprintf("module service\ngo 1.23\nrequire %[1]s v0.0.0\nreplace %[1]s => %[2]q\n", own, root),
		"go.sum":  string(sums),
		"main.go": fmt.Sprintf("package main\nimport _ %q\nfunc main() {}\n", module+"rpcoffload"),
	} {
		require.NoError(t, os.WriteFile(filepath.Join(service, name), []byte(text), 0o600))
	}
	run := func(args ...string) string {
		cmd := exec.CommandContext(t.Context(), "go", args...)
		cmd.Dir = service
		return output(t, cmd)
	}
	run("mod", "tidy")
	require.Equal(t, []string{floors[1], "v" + floors[2]}, strings.Fields(run("list", "-m", "-f", "{{.Version}}", "go", "github.com/nats-io/nats.go")))
	run("build", "-o", os.DevNull)
}
