package text

import (
	"bytes"
	"encoding/base64"
	"io"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/ulikunitz/xz"
)

func TestEachPackedFormatIsReadAndItsDamageNoticed(t *testing.T) {
	const line = "ERROR order 137 failed\n"
	pack := func(w io.WriteCloser, err error) {
		require.NoError(t, err)
		_, err = io.WriteString(w, line)
		require.NoError(t, err)
		require.NoError(t, w.Close())
	}
	var inZstd, inXZ bytes.Buffer
	pack(zstd.NewWriter(&inZstd))
	pack(xz.NewWriter(&inXZ))
	inBzip2, err := base64.StdEncoding.DecodeString("QlpoOTFBWSZTWdNI0LgAAAPfgAAQQAAogAIAkAAnJJAAIAAxTAATQpo09J6j1MhoHQiHLFLkrvpwK+LuSKcKEhppGhcA") // Go has no bzip2 writer.
	require.NoError(t, err)

	for name, data := range map[string][]byte{"zstd": inZstd.Bytes(), "xz": inXZ.Bytes(), "bzip2": inBzip2} {
		packing := PackingOf(data)
		require.Equal(t, name, packing.Name)
		for _, size := range []int{len(data), len(data) - 5} {
			file := packing.Open(t.Context(), bytes.NewReader(data), int64(size))
			got, err := io.ReadAll(io.NewSectionReader(file, 0, Unknown))
			require.NoError(t, err, name)
			assert.Equal(t, size < len(data), file.Damaged(), name)
			assert.True(t, string(got) == line || file.Damaged(), name)
		}
	}
}
