package e2e_test

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// A block is fenced code in a page.
type block struct {
	page, language, text string
	line                 int
}

func codeBlocks(t *testing.T, page string) (blocks []block) {
	t.Helper()
	data, err := os.ReadFile(page)
	require.NoError(t, err)
	var open *block
	for i, line := range strings.Split(string(data), "\n") {
		switch language, fence := strings.CutPrefix(strings.TrimSpace(line), "```"); {
		case fence && open == nil:
			open = &block{page: page, language: language, line: i + 1}
		case fence:
			blocks, open = append(blocks, *open), nil
		case open != nil:
			open.text += line + "\n"
		}
	}
	require.Nil(t, open, "%s has a fence that does not close", page)
	return blocks
}
