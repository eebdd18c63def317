package messagecmd

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/spf13/cobra"

	"github.com/blobbus/blobbus/cmd/blobbus/internal/cli"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/terminal"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/usage"
	"github.com/blobbus/blobbus/rpcoffload"
)

func pubCommand(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "pub SUBJECT FILE",
		Short: "Publish a message of any size",
		Example: `  blobbus pub models.new model.bin --receivers 3
  tar c site | blobbus pub backups.site - --jetstream`,
		Args: usage.Positional,
	}
	var send sendFlags
	send.addFlags(cmd.Flags())
	headers := messageHeaderFlag(cmd)
	receivers := cmd.Flags().Int("receivers", 0, "free an oversized body when `N` receivers have it, rather than after --ttl")
	toStream := cmd.Flags().Bool("jetstream", false, "wait for a stream to take the message; the body lives as long as it does")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		msg, err := messageEnvelope(args[0], *headers)
		switch {
		case err != nil:
			return err
		case *receivers < 0:
			return usage.Errorf("--receivers cannot be negative")
		case *receivers > 0 && *toStream:
			return usage.Errorf("--receivers does not go with --jetstream, where the stream decides how long a body lives")
		}
		file, err := a.OpenInput(ctx, args[1])
		if err != nil {
			return err
		}
		defer file.Close()
		rpc, err := messageClient(a, &send)
		if err != nil {
			return err
		}
		update, finish := a.Progress("sending")
		defer finish()
		body := terminal.MeterBody(file, -1, update, nil)
		if *toStream {
			return publishToStream(ctx, a, rpc, msg, body)
		}
		if err := rpc.PublishFrom(ctx, msg, body, rpcoffload.WithReceivers(*receivers)); err != nil {
			return err
		}
		return confirmSent(ctx, a)
	}
	return cmd
}

func publishToStream(ctx context.Context, a *cli.App, rpc *rpcoffload.Client, msg *nats.Msg, body io.Reader) error {
	js, err := jetstream.New(a.Conn)
	if err != nil {
		return err
	}
	_, err = rpc.JetStream(js).PublishFrom(ctx, msg, body)
	if errors.Is(err, jetstream.ErrNoStreamResponse) {
		return fmt.Errorf("no stream takes %s: create one, or drop --jetstream", msg.Subject)
	}
	return err
}
