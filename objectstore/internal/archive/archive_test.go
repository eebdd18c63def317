package archive_test

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/objectstore/internal/archive"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// write returns an archive with one whole blob, and one that was withdrawn half way.
func write(t *testing.T) []byte {
	var out bytes.Buffer
	w, err := archive.NewWriter(&out, archive.Header{ID: "id"})
	require.NoError(t, err)
	var index archive.Index
	for _, text := range []string{"whole", "withdrawn"} {
		sum := sha256.Sum256([]byte(text))
		blob := wire.SavedBlob{Key: wire.NewKey("job", wire.Artifact, sum[:], ""), Size: int64(len(text)), Digest: fmt.Sprintf("%x", sum)}
		index.Blobs = append(index.Blobs, archive.Blob{SavedBlob: blob, Bytes: archive.Here})
	}
	put := func(blob archive.Blob, text string) error {
		err := w.Blob(blob.SavedBlob)
		_, writeErr := io.WriteString(w, text)
		return errors.Join(err, writeErr)
	}
	require.NoError(t, errors.Join(w.Index(index), put(index.Blobs[0], "whole"), put(index.Blobs[1], "with"), w.Omit(index.Blobs[1].Key), w.Close()))
	return out.Bytes()
}

func check(data []byte) (whole, omitted int, err error) {
	r, err := archive.Open("test.tar", bytes.NewReader(data), false)
	for err == nil {
		var index archive.Index
		index, err = r.Next()
		for i := 0; err == nil && i < len(index.Blobs); i++ {
			if err = r.Check(index.Blobs[i].SavedBlob); errors.Is(err, archive.ErrOmitted) {
				omitted, err = omitted+1, nil
			} else if err == nil {
				whole++
			}
		}
	}
	return whole, omitted, err
}

func TestArchiveIsReadWholeOrRefusedByName(t *testing.T) {
	data := write(t)
	whole, omitted, err := check(data)
	require.Equal(t, []any{1, 1, io.EOF}, []any{whole, omitted, err})

	damaged := [][]byte{bytes.Replace(data, []byte("whole"), []byte("wrong"), 1), bytes.Replace(data, []byte(`"size":5`), []byte(`"size":6`), 1), append(bytes.Clone(data), data...)}
	for cut := 0; cut < len(bytes.TrimRight(data, "\x00")); cut += 64 {
		damaged = append(damaged, data[:cut])
	}
	for i, data := range damaged {
		_, _, err := check(data)
		require.ErrorContains(t, err, "test.tar", i)
	}
}
