package main

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/spf13/cobra"

	"github.com/blobbus/blobbus/rpcoffload"
)

func pubCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "pub SUBJECT FILE",
		Short: "Publish a message of any size",
		Example: `  blobbus pub models.new model.bin --receivers 3
  tar c site | blobbus pub backups.site - --jetstream`,
		Args: positional,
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
			return usagef("--receivers cannot be negative")
		case *receivers > 0 && *toStream:
			return usagef("--receivers does not go with --jetstream, where the stream decides how long a body lives")
		}
		file, err := a.openInput(ctx, args[1])
		if err != nil {
			return err
		}
		defer file.Close()
		rpc, err := a.messageClient(&send)
		if err != nil {
			return err
		}
		update, finish := a.progress("sending")
		defer finish()
		body := meterBody(file, -1, update, nil)
		if *toStream {
			return a.publishToStream(ctx, rpc, msg, body)
		}
		if err := rpc.PublishFrom(ctx, msg, body, rpcoffload.WithReceivers(*receivers)); err != nil {
			return err
		}
		return a.confirmSent(ctx)
	}
	return cmd
}

func (a *app) publishToStream(ctx context.Context, rpc *rpcoffload.Client, msg *nats.Msg, body io.Reader) error {
	js, err := jetstream.New(a.nc)
	if err != nil {
		return err
	}
	_, err = rpc.JetStream(js).PublishFrom(ctx, msg, body)
	if errors.Is(err, jetstream.ErrNoStreamResponse) {
		return fmt.Errorf("no stream takes %s: create one, or drop --jetstream", msg.Subject)
	}
	return err
}
