package backup_test

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/objectstore/internal/archive"
	"github.com/blobbus/blobbus/objectstore/internal/backup"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// file returns a back-up of one blob, which it has itself unless it has a base.
func file(t *testing.T, id, base, text string) backup.File {
	sum := sha256.Sum256([]byte(text))
	blob := wire.SavedBlob{Key: wire.NewKey("job", wire.Artifact, sum[:], ""), Size: int64(len(text)), Digest: fmt.Sprintf("%x", sum)}
	var out bytes.Buffer
	w, err := archive.NewWriter(&out, archive.Header{ID: id, Base: base})
	require.NoError(t, err)
	if base != "" {
		require.NoError(t, w.Index(archive.Index{Blobs: []archive.Blob{{SavedBlob: blob, Bytes: archive.InBase}}}))
	} else {
		require.NoError(t, errors.Join(w.Index(archive.Index{Blobs: []archive.Blob{{SavedBlob: blob, Bytes: archive.Here}}}), w.Blob(blob)))
		_, err = w.Write([]byte(text))
	}
	require.NoError(t, errors.Join(err, w.Close()))
	return backup.File{Name: id, Reader: &out}
}

func TestBackUpNeedsExactlyItsBases(t *testing.T) {
	report, err := backup.Verify(t.Context(), []backup.File{file(t, "b", "a", "x"), file(t, "c", "b", "x"), file(t, "a", "", "x")}, nil)
	require.NoError(t, err)
	require.Equal(t, backup.Report{Blobs: 1, Bytes: 1}, report)

	for cause, files := range map[string][]backup.File{
		"give that file too":   {file(t, "b", "a", "x")},
		"give it once":         {file(t, "a", "", "x"), file(t, "a", "", "x")},
		"based on the other":   {file(t, "a", "", "x"), file(t, "b", "", "x")},
		"in none of the files": {file(t, "a", "", "x"), file(t, "b", "a", "y")},
	} {
		_, err := backup.Verify(t.Context(), files, nil)
		require.ErrorContains(t, err, cause)
	}
}
