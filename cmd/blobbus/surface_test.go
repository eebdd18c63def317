package main

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/cmd/blobbus/internal/cli"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/servecmd"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/settings"
)

// ownCommands are those that do work, less the ones that cobra supplies.
func ownCommands() (commands []*cobra.Command) {
	cli.Walk(newRoot(&cli.App{}), func(cmd *cobra.Command) {
		if !cmd.HasSubCommands() && cmd.Parent().Name() != "completion" {
			commands = append(commands, cmd)
		}
	})
	return commands
}

// The command line is a promise. After adding to it, run this with -update; a
// line that changes or goes breaks someone's script.
func TestCommandLineIsAsReleased(t *testing.T) {
	const golden = "testdata/commandline.golden"
	var surface strings.Builder
	cli.Walk(newRoot(&cli.App{}), func(cmd *cobra.Command) {
		fmt.Fprintln(&surface, cmd.CommandPath()+strings.TrimPrefix(cmd.Use, cmd.Name()))
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
			name := "--" + f.Name
			if f.Shorthand != "" {
				name += ", -" + f.Shorthand
			}
			fmt.Fprintf(&surface, "\t%s %s default=%q env=%s\n", name, f.Value.Type(), f.DefValue, strings.Join(settings.Variables(f), ","))
		})
	})
	if *update {
		require.NoError(t, os.WriteFile(golden, []byte(surface.String()), 0o644))
	}
	require.Equal(t, string(must(os.ReadFile(golden))), surface.String())
}

// shellWord is a word of an example: bare, or in either kind of quotes.
var shellWord = regexp.MustCompile(`(?:'[^']*'|"[^"]*"|[^\s'"])+`)

// parseExample checks the first blobbus command in a line of shell.
func parseExample(t *testing.T, line string) *cobra.Command {
	t.Helper()
	_, call, _ := strings.Cut(line, "blobbus ")
	var args []string
	for _, word := range shellWord.FindAllString(call, -1) {
		if strings.ContainsAny(word[:1], "|<>&#;") {
			break
		}
		args = append(args, strings.Trim(word, `'")`))
	}
	cmd, args, err := newRoot(&cli.App{}).Find(args)
	require.NoError(t, err, line)
	require.NoError(t, cmd.ParseFlags(args), line)
	require.False(t, cmd.HasSubCommands(), line)
	require.NoError(t, cmd.ValidateArgs(cmd.Flags().Args()), line)
	return cmd
}

func TestEveryCommandHasHelpWithExamplesThatParse(t *testing.T) {
	for _, cmd := range ownCommands() {
		assert.NotEmpty(t, cmd.Short, cmd.CommandPath())
		assert.NotNil(t, cmd.Args, cmd.CommandPath())
		assert.Contains(t, cmd.Example, cmd.CommandPath())
		for line := range strings.Lines(cmd.Example) {
			if strings.Contains(line, "blobbus ") {
				parseExample(t, line)
			}
		}
	}
}

func TestDocsCoverEveryCommandFlagAndMetric(t *testing.T) {
	manual, operations := string(must(os.ReadFile("../../docs/cli.md"))), string(must(os.ReadFile("../../docs/operations.md")))
	mentions := func(page, name string) {
		assert.True(t, regexp.MustCompile("[` ]"+name+"[` {]").MatchString(page), "the docs leave out %s", name)
	}
	for _, cmd := range ownCommands() {
		mentions(manual, strings.TrimPrefix(cmd.CommandPath(), "blobbus "))
	}
	newRoot(&cli.App{}).PersistentFlags().VisitAll(func(f *pflag.Flag) { mentions(manual, "--"+f.Name) })
	servecmd.Command(&cli.App{}).Flags().VisitAll(func(f *pflag.Flag) { mentions(operations, "--"+f.Name) })
	metric := regexp.MustCompile(`(?:Name: "blobbus_|add\(")(\w+)"`)
	for _, m := range metric.FindAllStringSubmatch(string(must(os.ReadFile("internal/metrics/metrics.go"))), -1) {
		mentions(operations, "blobbus_"+m[1])
	}
}

func TestDocsConfigFilesAndUnitAreAccepted(t *testing.T) {
	docs := string(must(os.ReadFile("../../docs/cli.md"))) + string(must(os.ReadFile("../../docs/operations.md")))
	unit := regexp.MustCompile(`(?m)^ExecStart=.*`).FindString(docs)
	files := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(docs, -1)
	require.NotEmpty(t, files)
	for _, file := range files {
		path := t.TempDir() + "/blobbus.yaml"
		require.NoError(t, os.WriteFile(path, []byte(file[1]), 0o600))
		serve := parseExample(t, unit+" --config "+path)
		require.NoError(t, settings.Apply(serve, func(string) (string, bool) { return "", false }))
	}
}
