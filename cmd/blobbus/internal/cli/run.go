package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/blobbus/blobbus/cmd/blobbus/internal/settings"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/terminal"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/usage"
)

// The exit codes other than 0.
const (
	ExitFailure   = 1
	ExitWrongCall = 2
)

// Bind gives root the global flags and the standard streams. Call it after
// adding the commands.
func (a *App) Bind(root *cobra.Command) {
	root.SilenceErrors, root.SilenceUsage = true, true
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		if err := settings.Apply(cmd, os.LookupEnv); err != nil {
			return err
		}
		a.Logger = a.newLogger()
		return nil
	}
	root.SetIn(a.Stdin)
	root.SetOut(a.Stdout)
	root.SetErr(a.Stderr)

	flags := root.PersistentFlags()
	a.Connection.AddFlags(flags)
	flags.StringVar(&a.Namespace, "namespace", "blobbus", "the installation's `name`, a prefix on its subjects and buckets")
	flags.StringVar(&a.Domain, "domain", "", "the JetStream `domain` that holds the blobs")
	flags.String(settings.ConfigFlag, "", "read settings from this YAML `file`")
	settings.ChoiceVar(flags, &a.logLevel, "log-level", []string{"info", "debug", "warn", "error"}, "the least severe log lines to write")
	settings.ChoiceVar(flags, &a.logFormat, "log-format", []string{"text", "json"}, "the form of log lines")

	root.InitDefaultCompletionCmd()
	Walk(root, func(cmd *cobra.Command) {
		if cmd.HasSubCommands() && !cmd.Runnable() {
			cmd.Args, cmd.RunE = cobra.ArbitraryArgs, needSubcommand
		}
	})
}

func (a *App) newLogger() *slog.Logger {
	var level slog.Level
	_ = level.UnmarshalText([]byte(a.logLevel)) // the flag admits only valid names
	options := &slog.HandlerOptions{Level: level}
	if a.logFormat == "json" {
		return slog.New(slog.NewJSONHandler(a.Stderr, options))
	}
	return slog.New(slog.NewTextHandler(a.Stderr, options))
}

// Run carries out one command line and returns its exit code.
func (a *App) Run(ctx context.Context, root *cobra.Command, args []string) int {
	root.SetArgs(args)
	started := false
	Walk(root, func(cmd *cobra.Command) {
		if run := cmd.RunE; run != nil {
			cmd.RunE = func(cmd *cobra.Command, args []string) error {
				started = true
				return run(cmd, args)
			}
		}
	})
	cmd, err := root.ExecuteContextC(ctx)
	a.Disconnect()
	if err == nil {
		return 0
	}

	if closed, ok := errors.AsType[*os.PathError](err); ok && closed.Path == os.Stdout.Name() && errors.Is(closed, syscall.EPIPE) {
		return ExitFailure // The reader has what it wanted, as with "| head".
	}
	message := oneLine(err.Error())
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		message = "interrupted"
	}
	if _, wrongCall := errors.AsType[usage.Error](err); wrongCall || !started {
		fmt.Fprintf(a.Stderr, "blobbus: %s (see %q)\n", message, cmd.CommandPath()+" --help")
		return ExitWrongCall
	}
	fmt.Fprintf(a.Stderr, "blobbus: %s\n", message)
	return ExitFailure
}

// oneLine fits joined errors on a line that is safe for a terminal.
func oneLine(message string) string {
	return terminal.Printable(strings.ReplaceAll(strings.TrimSpace(message), "\n", "; "))
}

// Walk visits cmd and every command below it.
func Walk(cmd *cobra.Command, visit func(*cobra.Command)) {
	visit(cmd)
	for _, sub := range cmd.Commands() {
		Walk(sub, visit)
	}
}

// needSubcommand runs for a command that only groups others. Left to itself,
// cobra answers a misspelt subcommand with help and exit code 0.
func needSubcommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		cmd.SetOut(cmd.ErrOrStderr())
		_ = cmd.Help()
		return usage.Errorf("name a command")
	}
	cmd.SuggestionsMinimumDistance = 2
	if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
		return usage.Errorf("unknown command %q: did you mean %s?", args[0], strings.Join(near, " or "))
	}
	return usage.Errorf("unknown command %q", args[0])
}
