// Demo sends a large file through a service and back, on an installation that
// it starts in its own process, and shows the store cleaning up afterwards.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"github.com/nats-io/nats.go"

	"github.com/blobbus/blobbus/bus/embedded"
	"github.com/blobbus/blobbus/objectstore"
	"github.com/blobbus/blobbus/objectstore/server"
)

func main() {
	file := flag.String("file", "", "the `file` to send; the Go compiler by default")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Stdout, cmp.Or(*file, flag.Arg(0)))
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

// A demo is a running installation, and where to tell its story.
type demo struct {
	out   io.Writer
	dir   string
	log   *os.File // the service's
	nats  *embedded.Server
	conns []*nats.Conn
	blobs *objectstore.Client
}

func run(ctx context.Context, out io.Writer, path string) error {
	file, err := open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	d := &demo{out: out}
	if d.dir, err = os.MkdirTemp("", "blobbus-demo-"); err != nil {
		return err
	}
	defer os.RemoveAll(d.dir)
	if err := d.openLog(); err != nil {
		return err
	}
	defer d.log.Close()
	if d.nats, err = embedded.Start(embedded.Config{Dir: filepath.Join(d.dir, "nats")}); err != nil {
		return err
	}
	defer d.nats.Close()
	defer func() {
		for _, nc := range d.conns {
			nc.Close()
		}
	}()

	nc, err := d.connect()
	if err != nil {
		return err
	}
	blobServer, err := server.Start(ctx, nc, server.Config{})
	if err != nil {
		return err
	}
	defer blobServer.Close()
	if d.blobs, err = objectstore.New(nc); err != nil {
		return err
	}
	d.say("start", "NATS and a BlobServer run in this process; a message may have %s", size(nc.MaxPayload()))
	if err := d.echo(ctx, file); err != nil {
		return err
	}
	return d.fetchLog(ctx)
}

// open opens the file at path, or the Go compiler if there is none.
func open(path string) (*os.File, error) {
	if path == "" {
		tools, err := exec.Command("go", "env", "GOTOOLDIR").Output()
		if err != nil {
			return nil, errors.New("cannot find the Go compiler: name another file with -file")
		}
		if path = filepath.Join(strings.TrimSpace(string(tools)), "compile"); runtime.GOOS == "windows" {
			path += ".exe"
		}
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return nil, fmt.Errorf("%s is a folder: name a file", path)
	}
	return os.Open(path)
}

func (d *demo) connect() (*nats.Conn, error) {
	nc, err := d.nats.Connect()
	if err == nil {
		d.conns = append(d.conns, nc)
	}
	return nc, err
}

func (d *demo) say(step, format string, args ...any) {
	fmt.Fprintf(d.out, "%-8s %s\n", step, fmt.Sprintf(format, args...))
}

func size(bytes int64) string {
	if bytes < 1<<20 {
		return fmt.Sprintf("%d bytes", bytes)
	}
	return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20))
}
