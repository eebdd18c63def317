package messagecmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/blobbus/blobbus/cmd/blobbus/internal/cli"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/settings"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/usage"
	"github.com/blobbus/blobbus/rpcoffload"
)

func replyCommand(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reply SUBJECT",
		Short: "Answer requests of any size",
		Long: `Answer requests of any size, one at a time.

With --command, a shell runs CMD for each request, with the body on stdin and
the subject in $NATS_REQUEST_SUBJECT. Its stdout is the reply. If it fails, the
requester gets an error and none of its output.`,
		Example: `  blobbus reply echo --echo
  blobbus reply compress --command 'gzip -1'`,
		Args: usage.Positional,
	}
	var (
		send    sendFlags
		listen  listener
		maxSize int64
	)
	send.addRequestFlags(cmd)
	listen.addFlags(cmd.Flags(), "blobbus-reply")
	echo := cmd.Flags().Bool("echo", false, "answer with the request's own body and headers")
	command := cmd.Flags().String("command", "", "pipe each request through this shell command, `CMD`")
	settings.SizeVar(cmd.Flags(), &maxSize, "max-size", 0, "refuse oversized requests above this size; 0 for no limit")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		subject, err := listen.check(args[0])
		if err != nil {
			return err
		}
		if *echo == (strings.TrimSpace(*command) != "") {
			return usage.Errorf("give either --echo or --command")
		}
		rpc, err := messageClient(a, &send)
		if err != nil {
			return err
		}
		opts := []rpcoffload.CallOption{rpcoffload.Streaming()}
		if maxSize > 0 {
			opts = append(opts, rpcoffload.WithMaxSize(maxSize))
		}
		// Requests that have arrived are answered even after a signal.
		work := context.WithoutCancel(cmd.Context())
		sub, err := rpc.QueueSubscribe(subject, listen.queue, func(m *rpcoffload.Msg) {
			if m.Reply == "" {
				a.Logger.Warn("ignored a message that expects no reply", "subject", m.Subject)
			} else if start := time.Now(); answer(work, a, m, *command) == nil {
				a.Logger.Info("answered", "subject", m.Subject, "bytes", m.Size(), "took", time.Since(start).Round(time.Millisecond))
			}
		}, opts...)
		if err != nil {
			return err
		}
		closed := make(chan struct{})
		sub.SetClosedHandler(func(string) { close(closed) })
		if err := listen.ready(work, a, sub); err != nil {
			return err
		}
		defer context.AfterFunc(cmd.Context(), func() { stopListening(a, sub) })()
		<-closed
		if err := whyClosed(a); err != nil || !send.direct {
			return err
		}
		return finishServing(a.Conn)
	}
	return cmd
}

// finishServing drains the connection, which waits for the direct replies that
// requesters are still pulling.
func finishServing(nc *nats.Conn) error {
	closed := nc.StatusChanged(nats.CLOSED)
	if nc.Drain() == nil {
		<-closed
	}
	if errors.Is(nc.LastError(), nats.ErrDrainTimeout) {
		return errors.New("stopped before a requester had read its direct reply")
	}
	return nil
}

func stopListening(a *cli.App, sub *nats.Subscription) {
	if a.Conn.IsConnected() {
		_ = sub.Drain()
	} else {
		_ = sub.Unsubscribe() // There is nobody to answer to.
	}
}

// whyClosed returns an error if NATS has ended the connection for good.
func whyClosed(a *cli.App) error {
	if a.Conn.IsClosed() {
		return fmt.Errorf("NATS closed the connection: %w", a.Conn.LastError())
	}
	return nil
}

// answer replies to m with the output of command, or with its own body if there
// is none. The client logs a failure, and tells the requester.
func answer(ctx context.Context, a *cli.App, m *rpcoffload.Msg, command string) error {
	body, err := m.Open(ctx)
	if err != nil {
		return err
	}
	defer body.Close()
	if command == "" {
		return m.RespondFrom(ctx, &nats.Msg{Header: m.Header}, body)
	}

	output, sink := io.Pipe()
	running, kill := context.WithCancel(ctx)
	finished := make(chan struct{})
	go func() {
		defer close(finished)
		// The reply ends when the command has, and fails if that did.
		sink.CloseWithError(runFilter(running, a, command, m, body, sink))
	}()
	err = m.RespondFrom(ctx, nil, output)
	kill()
	output.Close()
	<-finished
	return err
}

func runFilter(ctx context.Context, a *cli.App, command string, m *rpcoffload.Msg, body io.Reader, stdout io.Writer) error {
	if m.Offloaded() {
		// Through a pipe, a body that broke off would look whole to the command.
		spool, err := os.CreateTemp("", "blobbus-request-")
		if err != nil {
			return fmt.Errorf("no room for the request: %w: set TMPDIR", err)
		}
		if os.Remove(spool.Name()) != nil { // Windows keeps an open file.
			defer os.Remove(spool.Name())
		}
		defer spool.Close()
		if _, err := io.Copy(spool, body); err != nil {
			return err
		}
		if _, err := spool.Seek(0, io.SeekStart); err != nil {
			return err
		}
		body = spool
	}
	shell := exec.CommandContext(ctx, "sh", "-c", command)
	if runtime.GOOS == "windows" {
		shell = exec.CommandContext(ctx, "cmd", "/C", command)
	}
	shell.Env = append(os.Environ(), "NATS_REQUEST_SUBJECT="+m.Subject)
	shell.Stdin, shell.Stdout, shell.Stderr = body, stdout, a.Stderr
	if err := shell.Run(); err != nil {
		return fmt.Errorf("the command failed: %w", err)
	}
	return nil
}
