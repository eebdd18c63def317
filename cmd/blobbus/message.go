package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/blobbus/blobbus/rpcoffload"
)

// sendFlags are a sender's choices for an oversized body.
type sendFlags struct {
	compress, durable bool
	ttl               time.Duration
}

func (f *sendFlags) addFlags(flags *pflag.FlagSet) {
	flags.BoolVar(&f.compress, "compress", false, "compress an oversized body, for a slow link")
	flags.BoolVar(&f.durable, "durable", false, "copy an oversized body to the HA tier before sending")
	durationVar(flags, &f.ttl, "ttl", 5*time.Minute, "how long an oversized body waits for its receivers")
}

// messageClient connects. The flags, if any, become the client's defaults.
func (a *app) messageClient(f *sendFlags) (*rpcoffload.Client, error) {
	opts := []rpcoffload.Option{rpcoffload.WithErrorHandler(func(m *rpcoffload.Msg, err error) {
		a.logger.Error("a message failed", "subject", m.Subject, "error", err)
	})}
	if f != nil {
		if f.ttl <= 0 {
			return nil, usagef("--ttl must be more than 0")
		}
		opts = append(opts, rpcoffload.WithCompression(f.compress), rpcoffload.WithTTL(f.ttl))
		if f.durable {
			opts = append(opts, rpcoffload.Durable())
		}
	}
	blobs, err := a.blobs()
	if err != nil {
		return nil, err
	}
	return rpcoffload.New(a.nc, append(opts, rpcoffload.WithBlobs(blobs))...)
}

func messageHeaderFlag(cmd *cobra.Command) *[]string {
	return cmd.Flags().StringArrayP("header", "H", nil, "add a header, as `NAME:VALUE`; may be repeated")
}

// messageEnvelope is a message to a typed subject, with typed headers.
func messageEnvelope(subject string, headers []string) (*nats.Msg, error) {
	subject, err := parseSubject(subject, false)
	if err != nil {
		return nil, err
	}
	msg := nats.NewMsg(subject)
	for _, header := range headers {
		name, value, ok := strings.Cut(header, ":")
		name = strings.TrimSpace(name)
		badName := strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(`"(),/;<=>?@[\]{}`, r) })
		if !ok || name == "" || badName || strings.ContainsAny(value, "\r\n") {
			return nil, usagef("--header %q is not NAME:VALUE, with an ASCII name and on one line", header)
		}
		msg.Header.Add(name, strings.TrimSpace(value))
	}
	return msg, nil
}

// parseSubject refuses what NATS would drop in silence or take for a wildcard.
func parseSubject(text string, wildcards bool) (string, error) {
	subject := strings.TrimSpace(text)
	tokens := strings.Split(subject, ".")
	for i, token := range tokens {
		switch {
		case token == "" || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' }):
			return "", usagef("%q is not a subject: write words without spaces, joined by single dots", text)
		case !wildcards && (token == "*" || token == ">"):
			return "", usagef("cannot send to %q: wildcards are for listening", text)
		case token == ">" && i < len(tokens)-1:
			return "", usagef("%q is not a subject: > can only come last", text)
		}
	}
	return subject, nil
}

// confirmSent waits until NATS has seen everything sent so far. A refusal shows
// nowhere but in the connection's last error.
func (a *app) confirmSent(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	if err := a.nc.FlushWithContext(ctx); err != nil {
		return fmt.Errorf("NATS did not confirm: %w", err)
	}
	if err := a.nc.LastError(); errors.Is(err, nats.ErrPermissionViolation) {
		return err
	}
	return nil
}

// A listener is what reply and sub have in common.
type listener struct {
	queue string
	count int
}

func (l *listener) addFlags(flags *pflag.FlagSet, queue string) {
	flags.StringVar(&l.queue, "queue", queue, "share the messages with other members of this queue `group`")
	flags.IntVar(&l.count, "count", 0, "exit after `N` messages; 0 for never")
}

// check returns the subject to listen on.
func (l *listener) check(subject string) (string, error) {
	if l.count < 0 {
		return "", usagef("--count cannot be negative")
	}
	if strings.ContainsFunc(l.queue, func(r rune) bool { return r <= ' ' }) {
		return "", usagef("--queue %q is not a group's name: use no spaces", l.queue)
	}
	return parseSubject(subject, true)
}

// ready applies the count, and says that sub listens.
func (l *listener) ready(ctx context.Context, a *app, sub *nats.Subscription) error {
	if l.count > 0 {
		// It fails only if the subscription has ended already.
		_ = sub.AutoUnsubscribe(l.count)
	}
	if err := a.confirmSent(ctx); err != nil {
		return err
	}
	a.logger.Info("ready", "subject", sub.Subject)
	return nil
}

// printBody copies m's body to stdout, and returns how much it wrote.
func (a *app) printBody(ctx context.Context, m *rpcoffload.Msg) (int64, error) {
	body, err := m.Open(ctx)
	if err != nil {
		return 0, err
	}
	defer body.Close()
	switch {
	case isTerminal(a.stdout):
		return io.Copy(&textOnly{w: a.stdout, cure: `send them to a file, or add "| cat" to print them anyway`}, body)
	case !isTerminal(a.stderr):
		return io.Copy(a.stdout, body)
	}
	update, finish := a.progress("receiving")
	defer finish()
	return io.Copy(a.stdout, meterBody(body, m.Size(), update, nil))
}
