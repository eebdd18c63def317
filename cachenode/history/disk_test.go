//go:build slow

package history

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSlowNodeStartsOnAFullDisk(t *testing.T) {
	onEachStorage(t, func(t *testing.T, s site) {
		cfg := Config{Dir: t.TempDir()}
		if out, err := exec.Command("mount", "-t", "tmpfs", "-o", "size=48m", "tmpfs", cfg.Dir).CombinedOutput(); err != nil {
			t.Skipf("a small disk needs root on Linux: %v: %s", err, out)
		}
		t.Cleanup(func() { require.NoError(t, exec.Command("umount", "--lazy", cfg.Dir).Run()) })
		s.store(jobFile("before", 1))
		n := s.synced(cfg)
		require.NoError(t, n.catalog.storage.Put((&unpacked{serial: 99}).recordKey(), nil), "as a crash leaves it")
		require.NoError(t, n.Close())

		ballast := filepath.Join(cfg.Dir, "ballast")
		require.ErrorIs(t, os.WriteFile(ballast, make([]byte, 48<<20), 0o644), syscall.ENOSPC)
		s.store(jobFile("after", 2, entry{"/jobs/after/bulk", `"` + strings.Repeat("x", 100_000) + `"`}))
		for _, dir := range []string{cfg.Dir, cfg.Dir, filepath.Join(cfg.Dir, "new")} {
			n, _ = s.open(Config{Dir: dir})
			require.ErrorIs(t, n.Sync(t.Context()), syscall.ENOSPC)
			if dir == cfg.Dir {
				require.Equal(t, `{"of":"before"}`, s.get(n, "/jobs/before/exceptions"))
			}
			require.Equal(t, http.StatusNotFound, request(n, http.MethodGet, "/jobs/after").Code)
			require.NoError(t, n.Close())
		}

		require.NoError(t, os.Remove(ballast))
		s.get(s.synced(cfg), "/jobs/after")
		require.Equal(t, []string{"after", "before"}, s.storedIDs())
	})
}
