package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/blobbus/blobbus/rpcoffload"
)

// onTerminal returns what run shows on a pseudo-terminal.
func onTerminal(t *testing.T, run func(terminal *os.File)) string {
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR, 0)
	require.NoError(t, err)
	defer screen.Close()
	require.NoError(t, unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0))
	number := must(unix.IoctlGetUint32(int(screen.Fd()), unix.TIOCGPTN))
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	run(terminal)
	require.NoError(t, terminal.Close())
	shown, _ := io.ReadAll(screen) // ends with EIO
	return string(shown)
}

func TestProgressShowsOnATerminalAlone(t *testing.T) {
	t.Parallel()
	transfer := func(stderr io.Writer) {
		update, finish := (&app{stderr: stderr}).progress("app\x1b.jar")
		update(0, 4<<20)
		time.Sleep(2 * progressInterval)
		update(1<<20, 4<<20)
		finish()
		update(2<<20, 4<<20)
	}
	shown := onTerminal(t, func(terminal *os.File) { transfer(terminal) })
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
	require.Equal(t, "\x1b[2J", onTerminal(t, func(terminal *os.File) {
		a := &app{stdout: terminal}
		require.ErrorIs(t, a.writeOutput("", write), errNotText)
		require.NoError(t, a.writeOutput("-", write))
	}))
}

func TestMessagesCannotDriveATerminal(t *testing.T) {
	require.Equal(t, "text", onTerminal(t, func(terminal *os.File) {
		a := &app{stdout: terminal}
		for body, want := range map[string]error{"text": nil, "\x1b[2J": errNotText} {
			m := new(rpcoffload.Msg)
			m.Data = []byte(body)
			_, err := a.printBody(t.Context(), m)
			require.ErrorIs(t, err, want)
		}
	}))
}
