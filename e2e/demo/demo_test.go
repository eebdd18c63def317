package main

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestDemoEchoesAFileAndEmptiesTheStore(t *testing.T) {
	for size, want := range map[int]string{
		0:       `(?s)went untouched.*the store is empty`,
		2 << 20: `(?s)2.0 MiB came back.*ref-count 2.*ref-count 1.*ref-count 0, blobs 0, 0 bytes`,
	} {
		data, path := []byte(strings.Repeat("x", size)), filepath.Join(t.TempDir(), "my file")
		require.NoError(t, os.WriteFile(path, data, 0o600))
		var out strings.Builder
		require.NoError(t, run(t.Context(), &out, path))
		require.Contains(t, out.String(), fmt.Sprintf("%x", sha256.Sum256(data)))
		require.Regexp(t, want, out.String())
		require.Contains(t, out.String(), fmt.Sprintf(`msg="echoing a request" bytes=%d`, size))
	}
}

func TestDemoSendsTheCompilerByDefaultAndNamesABadFile(t *testing.T) {
	file, err := open("")
	require.NoError(t, err)
	defer file.Close()
	require.Contains(t, file.Name(), "compile")
	_, err = open(t.TempDir())
	require.ErrorContains(t, err, "is a folder")
	_, err = open("no such file")
	require.ErrorIs(t, err, os.ErrNotExist)
}
