package blobcmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/blobbus/blobbus/cmd/blobbus/internal/cli"
	"github.com/blobbus/blobbus/objectstore"
)

// getFolder writes a folder to the folder that output names, or to stdout as a tar archive.
func getFolder(ctx context.Context, a *cli.App, blobs *objectstore.Client, key objectstore.Key, output string, options []objectstore.SaveOption) error {
	folder, err := blobs.Folders().Open(ctx, key)
	if err != nil {
		return err
	}
	defer folder.Close()
	if output == "" || output == "-" {
		return a.WriteOutput(output, func(w io.Writer) error { return folder.WriteTar(ctx, w, options...) })
	}
	err = folder.Save(ctx, output, options...)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%w: name a new folder, or pass --replace to delete what is there", err)
	}
	return err
}

// fileOfFolder returns the key of one file of a folder.
func fileOfFolder(ctx context.Context, blobs *objectstore.Client, key objectstore.Key, path string) (objectstore.Key, error) {
	folder, err := blobs.Folders().Open(ctx, key)
	if err != nil {
		return objectstore.Key{}, err
	}
	defer folder.Close()
	file, err := folder.File(path)
	return file.Key, err
}
