package main

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"
)

const stockBucket, archiveName = "stock", "model.tar"

// shipArchive streams the source as a tar archive into the stock object store, and
// then has every node stream it out and unpack it.
func (b *bench) shipArchive(ctx context.Context) (time.Duration, error) {
	stores := make([]jetstream.ObjectStore, len(b.conns))
	for i, nc := range b.conns {
		var err error
		if stores[i], err = openStock(ctx, nc); err != nil {
			return 0, err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, time.Hour) // The stock client's own limit is 5 s.
	defer cancel()
	unpacked := filepath.Join(b.dir, "unpacked")
	defer os.RemoveAll(unpacked)

	start := time.Now()
	r, w := io.Pipe()
	defer r.Close()
	go func() {
		buffered := bufio.NewWriterSize(w, 128<<10) // The stock client makes a chunk of each read.
		archive := tar.NewWriter(buffered)
		w.CloseWithError(errors.Join(archive.AddFS(os.DirFS(b.source.dir)), archive.Close(), buffered.Flush()))
	}()
	if _, err := stores[0].Put(ctx, jetstream.ObjectMeta{Name: archiveName}, r); err != nil {
		return 0, err
	}
	var nodes errgroup.Group
	for i, store := range stores[1:] {
		nodes.Go(func() error { return unpack(ctx, store, filepath.Join(unpacked, fmt.Sprint(i))) })
	}
	if err := nodes.Wait(); err != nil {
		return 0, err
	}
	return time.Since(start), errors.Join(b.source.check(filepath.Join(unpacked, "0")), stores[0].Delete(ctx, archiveName))
}

func openStock(ctx context.Context, nc *nats.Conn) (jetstream.ObjectStore, error) {
	js, err := jetstream.New(nc)
	if err != nil {
		return nil, err
	}
	return js.CreateOrUpdateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: stockBucket})
}

func unpack(ctx context.Context, store jetstream.ObjectStore, dir string) error {
	object, err := store.Get(ctx, archiveName)
	if err != nil {
		return err
	}
	defer object.Close()
	buffer := make([]byte, 128<<10)
	for archive := tar.NewReader(object); ; {
		header, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF):
			_, err = io.Copy(io.Discard, object) // The client checks the digest at the end.
			return err
		case err != nil:
		case header.Typeflag == tar.TypeDir:
			err = os.MkdirAll(filepath.Join(dir, header.Name), 0o755)
		default:
			err = writeFile(filepath.Join(dir, header.Name), archive, buffer)
		}
		if err != nil {
			return err
		}
	}
}

func writeFile(path string, r io.Reader, buffer []byte) error {
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = io.CopyBuffer(struct{ io.Writer }{f}, r, buffer) // The wrapper makes it use the buffer.
	return errors.Join(err, f.Close())
}
