package messagecmd

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/blobbus/blobbus/cmd/blobbus/internal/cli"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/usage"
	"github.com/blobbus/blobbus/rpcoffload"
)

func subCommand(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "sub SUBJECT",
		Short: "Print messages of any size",
		Long: `Print messages of any size: bodies on stdout, byte for byte with nothing
between them, and a log line for each on stderr. A terminal gets only text.

It counts as one receiver of a publish, unless --no-ack is given. Requests and
replies it only watches, leaving their bodies to those they are meant for.`,
		Example: `  blobbus sub models.new --count 1 > model.bin
  blobbus sub 'events.>' --no-ack`,
		Args: usage.Positional,
	}
	var listen listener
	listen.addFlags(cmd.Flags(), "")
	noAck := cmd.Flags().Bool("no-ack", false, "only watch: do not count as a receiver of oversized bodies")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		subject, err := listen.check(args[0])
		if err != nil {
			return err
		}
		rpc, err := messageClient(a, nil)
		if err != nil {
			return err
		}
		sub, err := rpc.QueueSubscribeSync(subject, listen.queue, rpcoffload.Streaming(), rpcoffload.ManualAck())
		if err != nil {
			return err
		}
		if err := listen.ready(ctx, a, sub.Subscription); err != nil {
			return err
		}

		failed := 0
		for seen := 0; listen.count == 0 || seen < listen.count; seen++ {
			var written int64
			m, err := sub.NextMsgWithContext(ctx)
			if err == nil {
				written, err = printBody(ctx, a, m)
				if !*noAck && m.Reply == "" && !strings.HasPrefix(m.Subject, cmp.Or(a.Conn.Opts.InboxPrefix, nats.InboxPrefix)) {
					_ = m.Ack()
				}
			}
			_, cannotWrite := errors.AsType[*fs.PathError](err)
			switch {
			case err == nil:
				a.Logger.Info("received", "subject", m.Subject, "bytes", written, "headers", map[string][]string(m.Header))
			case written > 0 || cannotWrite:
				return err // What follows could not be told from the rest of this body.
			case ctx.Err() != nil:
				return subFailures(failed)
			case errors.Is(err, nats.ErrConnectionClosed) || errors.Is(err, nats.ErrBadSubscription):
				return errors.Join(whyClosed(a), subFailures(failed))
			default:
				failed++
				a.Logger.Error("a message failed", "error", err)
			}
		}
		return subFailures(failed)
	}
	return cmd
}

func subFailures(n int) error {
	if n == 0 {
		return nil
	}
	return fmt.Errorf("%d of the messages could not be received: see the lines above", n)
}
