package e2e_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// A block is fenced code in a page.
type block struct {
	page, language, text string
	line                 int
}

func (b block) String() string { return fmt.Sprintf("%s:%d", filepath.Base(b.page), b.line) }

func pages(t *testing.T) []string {
	t.Helper()
	docs, err := filepath.Glob("../docs/*.md")
	require.NoError(t, err)
	return append(docs, "../README.md", "../CONTRIBUTING.md")
}

// prose returns a page without its fenced code.
func prose(t *testing.T, page string) string {
	t.Helper()
	data, err := os.ReadFile(page)
	require.NoError(t, err)
	return regexp.MustCompile("(?s)```.*?```").ReplaceAllString(string(data), "")
}

// blocksIn returns every page's blocks in one language.
func blocksIn(t *testing.T, language string) (blocks []block) {
	t.Helper()
	for _, page := range pages(t) {
		for _, b := range codeBlocks(t, page) {
			if b.language == language {
				blocks = append(blocks, b)
			}
		}
	}
	require.NotEmpty(t, blocks)
	return blocks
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
