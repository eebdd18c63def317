package main

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/blobbus/blobbus/logship"
	"github.com/blobbus/blobbus/objectstore"
)

const (
	workerName = "echo-1"
	logName    = "echo.log"
)

func (d *demo) openLog() (err error) {
	dir := filepath.Join(d.dir, "logs")
	if err = os.Mkdir(dir, 0o700); err == nil {
		d.log, err = os.Create(filepath.Join(dir, logName))
	}
	return err
}

// fetchLog puts an agent beside the service's log, and reads the log through NATS.
func (d *demo) fetchLog(ctx context.Context) error {
	nc, err := d.connect()
	if err != nil {
		return err
	}
	workerBlobs, err := objectstore.New(nc)
	if err != nil {
		return err
	}
	agent, err := logship.StartAgent(ctx, workerBlobs, logship.Config{Name: workerName, Dirs: []string{filepath.Dir(d.log.Name())}})
	if err != nil {
		return err
	}
	defer agent.Close()

	download, err := logship.NewClient(d.blobs).Open(ctx, workerName, logName)
	if err != nil {
		return err
	}
	defer download.Close()
	text, err := io.ReadAll(download)
	if err != nil {
		return err
	}
	d.say("log", "%s, fetched from worker %s:", logName, workerName)
	d.say("", "%s", strings.TrimSpace(string(text)))
	return nil
}
