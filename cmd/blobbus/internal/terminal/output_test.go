package terminal

import (
	"encoding/json"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const unruly = "naïve 監査\x1b[2J\r\n\t\u009b\u202e\x7f"

func TestTableKeepsTextInItsCell(t *testing.T) {
	var out strings.Builder
	table := Streams{Stdout: &out}.Table("NAME", "N", "NOTE")
	table.Row("a\tb", 10, unruly+"\xff")
	table.Row("", 2, "ok")
	require.NoError(t, table.Flush())
	require.Equal(t, `NAME  N   NOTE
a\tb  10  naïve 監査\x1b[2J\r\n\t\u009b\u202e\x7f\xff
-     2   ok
`, out.String())
}

func TestJSONIsExactAndHarmless(t *testing.T) {
	text, err := MarshalJSON(unruly, "")
	require.NoError(t, err)
	require.Equal(t, text, Printable(text))
	var decoded string
	require.NoError(t, json.Unmarshal([]byte(text), &decoded))
	require.Equal(t, unruly, decoded)
}

func TestTerminalGetsTextAlone(t *testing.T) {
	var out strings.Builder
	w := &textOnly{w: &out}
	_, err := io.WriteString(w, "naïve\t監査\r\n\xc2")
	require.NoError(t, err)
	for _, rest := range []string{"\x9b2J", "\xa0\x1b[2J", "\xa0\x00"} {
		_, err = io.WriteString(w, rest)
		require.ErrorIs(t, err, errNotText)
	}
	require.Equal(t, "naïve\t監査\r\n\xc2", out.String())
}
