package main

import (
	"io"
	"log/slog"
	"os"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/blobbus/blobbus/cmd/blobbus/internal/settings"
)

// An app is what all commands share: the standard streams, the global flags
// and one connection to NATS.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer

	namespace, domain string
	connection        connection
	logLevel          string
	logFormat         string

	logger *slog.Logger // set before any command runs
	nc     *nats.Conn   // set by connect
}

func newRoot(a *app) *cobra.Command {
	root := &cobra.Command{
		Use:   "blobbus",
		Short: "Carry what is too big for a NATS message",
		Long: `Blobbus carries what is too big for a NATS message.

Every flag is also an environment variable (--sweep-interval is
BLOBBUS_SWEEP_INTERVAL) and a key in the YAML file that --config names.
Exit codes: 0 for success, 1 for a failure, 2 for a wrong call.`,
		Example: `  blobbus serve
  blobbus put --job build-7 app.jar
  blobbus request render scene.bin > frame.png`,
		Version:       currentVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			if err := settings.Apply(cmd, os.LookupEnv); err != nil {
				return err
			}
			a.logger = a.newLogger()
			return nil
		},
	}
	root.SetIn(a.stdin)
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)

	flags := root.PersistentFlags()
	a.connection.addFlags(flags)
	flags.StringVar(&a.namespace, "namespace", "blobbus", "the installation's `name`, a prefix on its subjects and buckets")
	flags.StringVar(&a.domain, "domain", "", "the JetStream `domain` that holds the blobs")
	flags.String(settings.ConfigFlag, "", "read settings from this YAML `file`")
	choiceVar(flags, &a.logLevel, "log-level", []string{"info", "debug", "warn", "error"}, "the least severe log lines to write")
	choiceVar(flags, &a.logFormat, "log-format", []string{"text", "json"}, "the form of log lines")

	addGroup(root, "Blobs", putCommand(a), getCommand(a), lsCommand(a), statCommand(a), rmCommand(a),
		holdCommand(a), releaseCommand(a), jobCommand(a))
	addGroup(root, "Messages", requestCommand(a), replyCommand(a), pubCommand(a), subCommand(a))
	addGroup(root, "Workers", workerCommand(a), logsCommand(a), cacheCommand(a))
	addGroup(root, "Installation", serveCommand(a), statusCommand(a), scrubCommand(a), historyCommand(a),
		benchCommand(a), permissionsCommand(a))

	root.AddCommand(versionCommand(a))
	root.SetVersionTemplate(versionLine())
	root.InitDefaultCompletionCmd()
	walk(root, func(cmd *cobra.Command) {
		if cmd.HasSubCommands() && !cmd.Runnable() {
			cmd.Args, cmd.RunE = cobra.ArbitraryArgs, needSubcommand
		}
	})
	return root
}

func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
	for _, cmd := range commands {
		cmd.GroupID = title
		root.AddCommand(cmd)
	}
}

// walk visits cmd and every command below it.
func walk(cmd *cobra.Command, visit func(*cobra.Command)) {
	visit(cmd)
	for _, sub := range cmd.Commands() {
		walk(sub, visit)
	}
}

// needSubcommand runs for a command that only groups others. Left to itself,
// cobra answers a misspelt subcommand with help and exit code 0.
func needSubcommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		cmd.SetOut(cmd.ErrOrStderr())
		_ = cmd.Help()
		return usagef("name a command")
	}
	cmd.SuggestionsMinimumDistance = 2
	if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
		return usagef("unknown command %q: did you mean %s?", args[0], strings.Join(near, " or "))
	}
	return usagef("unknown command %q", args[0])
}

// positional accepts the arguments that a command's Use line shows, as in
// "logs WORKER [FILE]" or "import PATH...", and names a missing one.
func positional(cmd *cobra.Command, args []string) error {
	names := strings.Fields(cmd.Use)[1:]
	for i, name := range names {
		if i >= len(args) && !strings.HasPrefix(name, "[") {
			return usagef("missing %s", strings.TrimSuffix(name, "..."))
		}
		if strings.Contains(name, "...") {
			return nil
		}
	}
	if len(args) > len(names) {
		return usagef("unexpected argument %q", args[len(names)])
	}
	return nil
}

func (a *app) newLogger() *slog.Logger {
	var level slog.Level
	_ = level.UnmarshalText([]byte(a.logLevel)) // the flag admits only valid names
	options := &slog.HandlerOptions{Level: level}
	if a.logFormat == "json" {
		return slog.New(slog.NewJSONHandler(a.stderr, options))
	}
	return slog.New(slog.NewTextHandler(a.stderr, options))
}
