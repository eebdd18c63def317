// Package usage checks arguments, and marks the errors that blame the
// command line.
package usage

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/spf13/cobra"

	"github.com/blobbus/blobbus/objectstore"
)

// An Error blames the command line, as opposed to the work it asked for.
type Error struct{ Err error }

func (e Error) Error() string { return e.Err.Error() }
func (e Error) Unwrap() error { return e.Err }

// Errorf returns an error that exits with code 2.
func Errorf(format string, args ...any) error {
	return Error{Err: fmt.Errorf(format, args...)}
}

// BlameArguments turns the store's refusal of a name or a limit into an Error.
func BlameArguments(err error) error {
	if errors.Is(err, objectstore.ErrInvalid) {
		return Error{Err: err}
	}
	return err
}

// Positional accepts the arguments that a command's Use line shows, as in
// "logs WORKER [FILE]" or "import PATH...", and names a missing one.
func Positional(cmd *cobra.Command, args []string) error {
	names := strings.Fields(cmd.Use)[1:]
	for i, name := range names {
		if i >= len(args) && !strings.HasPrefix(name, "[") {
			return Errorf("missing %s", strings.TrimSuffix(name, "..."))
		}
		if strings.Contains(name, "...") {
			return nil
		}
	}
	if len(args) > len(names) {
		return Errorf("unexpected argument %q", args[len(names)])
	}
	return nil
}

// PathCause strips the operation and path from a file system's error, for a
// message that names the user's file itself.
func PathCause(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

// ParseSubject refuses what NATS would drop in silence or take for a wildcard.
func ParseSubject(text string, wildcards bool) (string, error) {
	subject := strings.TrimSpace(text)
	tokens := strings.Split(subject, ".")
	for i, token := range tokens {
		switch {
		case token == "" || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' }):
			return "", Errorf("%q is not a subject: write words without spaces, joined by single dots", text)
		case !wildcards && (token == "*" || token == ">"):
			return "", Errorf("cannot send to %q: wildcards are for listening", text)
		case token == ">" && i < len(tokens)-1:
			return "", Errorf("%q is not a subject: > can only come last", text)
		}
	}
	return subject, nil
}

// ParseLocator reads a KEY argument, which may be a name.
func ParseLocator(arg string) (objectstore.Locator, error) {
	blob, err := objectstore.ParseLocator(arg)
	return blob, BlameArguments(err)
}
