package cli

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/blobbus/blobbus/cmd/blobbus/internal/terminal"
)

// onTerminal returns what run shows on a pseudo-terminal.
func onTerminal(t *testing.T, run func(tty *os.File)) string {
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR, 0)
	require.NoError(t, err)
	defer screen.Close()
	require.NoError(t, unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0))
	number := must(unix.IoctlGetUint32(int(screen.Fd()), unix.TIOCGPTN))
	tty, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	run(tty)
	require.NoError(t, tty.Close())
	shown, _ := io.ReadAll(screen) // ends with EIO
	return string(shown)
}

func TestProgressShowsOnATerminalAlone(t *testing.T) {
	t.Parallel()
	transfer := func(stderr io.Writer) {
		update, finish := (&App{Streams: terminal.Streams{Stderr: stderr}}).Progress("app\x1b.jar")
		update(0, 4<<20)
		time.Sleep(200 * time.Millisecond) // The bar is redrawn every 100 ms.
		update(1<<20, 4<<20)
		finish()
		update(2<<20, 4<<20)
	}
	shown := onTerminal(t, func(tty *os.File) { transfer(tty) })
	require.Regexp(t, `app\\x1b.jar +25%.*\r +\r$`, shown)

	var piped strings.Builder
	transfer(&piped)
	require.Empty(t, piped.String())
}

func TestBinaryReachesATerminalOnlyOnRequest(t *testing.T) {
	write := func(w io.Writer) error {
		_, err := io.WriteString(w, "\x1b[2J")
		return err
	}
	require.Equal(t, "\x1b[2J", onTerminal(t, func(tty *os.File) {
		a := &App{Streams: terminal.Streams{Stdout: tty}}
		require.ErrorContains(t, a.WriteOutput("", write), "not plain text")
		require.NoError(t, a.WriteOutput("-", write))
	}))
}

func TestBodiesCannotDriveATerminal(t *testing.T) {
	require.Equal(t, "text", onTerminal(t, func(tty *os.File) {
		streams := terminal.Streams{Stdout: tty}
		_, err := streams.PrintBody(strings.NewReader("text"), 4)
		require.NoError(t, err)
		_, err = streams.PrintBody(strings.NewReader("\x1b[2J"), 4)
		require.ErrorContains(t, err, "not plain text")
	}))
}
