// Blobbus carries what is too big for a NATS message: it runs a BlobServer,
// and stores, fetches and sends blobs from a shell. Run "blobbus --help".
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
)

const (
	exitFailure   = 1
	exitWrongCall = 2
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal asks for a clean stop; a second one ends the process.
	context.AfterFunc(ctx, stop)
	// A closed pipe becomes a failed write, so that holds are still released.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	a := &app{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr}
	os.Exit(a.run(ctx, os.Args[1:]))
}

// run carries out one command line and returns its exit code.
func (a *app) run(ctx context.Context, args []string) int {
	root := newRoot(a)
	root.SetArgs(args)
	started := false
	walk(root, func(cmd *cobra.Command) {
		if run := cmd.RunE; run != nil {
			cmd.RunE = func(cmd *cobra.Command, args []string) error {
				started = true
				return run(cmd, args)
			}
		}
	})
	cmd, err := root.ExecuteContextC(ctx)
	a.disconnect()
	if err == nil {
		return 0
	}

	if closed, ok := errors.AsType[*os.PathError](err); ok && closed.Path == os.Stdout.Name() && errors.Is(closed, syscall.EPIPE) {
		return exitFailure // The reader has what it wanted, as with "| head".
	}
	message := oneLine(err.Error())
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		message = "interrupted"
	}
	if _, wrongCall := errors.AsType[usageError](err); wrongCall || !started {
		fmt.Fprintf(a.stderr, "blobbus: %s (see %q)\n", message, cmd.CommandPath()+" --help")
		return exitWrongCall
	}
	fmt.Fprintf(a.stderr, "blobbus: %s\n", message)
	return exitFailure
}

// oneLine fits joined errors on a line that is safe for a terminal.
func oneLine(message string) string {
	return printable(strings.ReplaceAll(strings.TrimSpace(message), "\n", "; "))
}

// A usageError blames the command line, as opposed to the work it asked for.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

// usagef returns an error that exits with code 2.
func usagef(format string, args ...any) error {
	return usageError{fmt.Errorf(format, args...)}
}
