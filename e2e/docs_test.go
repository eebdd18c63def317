package e2e_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDocsUseKnownLanguages(t *testing.T) {
	t.Parallel()
	tested := []string{"go", "diff", "sh", "yaml", "conf"}
	notRun := []string{"text", "json", "ini", "nginx"}
	for _, page := range pages(t) {
		for _, b := range codeBlocks(t, page) {
			assert.Contains(t, slices.Concat(tested, notRun), b.language, "%s: no test knows this kind of block", b)
		}
	}
}

// unindent also leaves out blank lines, and puts a line break before the first
// line, so that a match is of whole lines.
func unindent(text string) string {
	var out strings.Builder
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); line != "" {
			out.WriteString("\n" + line)
		}
	}
	return out.String() + "\n"
}

func TestDocsQuoteCodeThatCompiles(t *testing.T) {
	t.Parallel()
	var sources []string
	require.NoError(t, filepath.WalkDir("..", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && (entry.Name() == ".git" || entry.Name() == "node_modules") {
			return filepath.SkipDir // Other programs change these at any time.
		}
		if err != nil || filepath.Ext(path) != ".go" {
			return err
		}
		data, err := os.ReadFile(path)
		sources = append(sources, unindent(string(data)))
		return err
	}))
	removed, marker := regexp.MustCompile(`(?m)^-.*\n`), regexp.MustCompile(`(?m)^\+`)
	for _, b := range slices.Concat(blocksIn(t, "go"), blocksIn(t, "diff")) {
		if b.language == "diff" {
			b.text = marker.ReplaceAllString(removed.ReplaceAllString(b.text, ""), "")
		}
		excerpt := unindent(b.text)
		found := slices.ContainsFunc(sources, func(source string) bool { return strings.Contains(source, excerpt) })
		assert.True(t, found, "%s: no Go file has these lines:\n%s", b, b.text)
	}
}

func TestDocsShowValidConfigFiles(t *testing.T) {
	t.Parallel()
	for _, b := range blocksIn(t, "yaml") {
		path := filepath.Join(t.TempDir(), "blobbus.yaml")
		require.NoError(t, os.WriteFile(path, []byte(b.text), 0o600))
		// These flags override the file's addresses, so that nothing leaves loopback.
		local := []string{"--listen", "127.0.0.1:0", "--data", t.TempDir()}
		if strings.Contains("\n"+b.text, "\nserver:") {
			local = []string{"--server", freeAddress(t)}
		}
		// serve checks every key and value of the file before it stops at the bad sweep interval.
		args := []string{"serve", "--config", path, "--sweep-interval", "0", "--http", "127.0.0.1:0"}
		out, err := command(t, append(args, local...)...).CombinedOutput()
		assert.Error(t, err, b.String())
		assert.Contains(t, string(out), "--sweep-interval must be more than 0", b.String())
	}
}

func TestDocsLinkToWhatExists(t *testing.T) {
	t.Parallel()
	link := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	code := regexp.MustCompile("`[^`\n]*`")
	for _, page := range pages(t) {
		for _, match := range link.FindAllStringSubmatch(code.ReplaceAllString(prose(t, page), ""), -1) {
			target, anchor := page, match[2]
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(page), match[1])
			}
			if _, err := os.Stat(target); assert.NoError(t, err, page) && anchor != "" {
				assert.Contains(t, anchors(t, target), anchor, "%s links to %s", page, target)
			}
		}
	}
}

// anchors returns the names that GitHub gives to a page's headings.
func anchors(t *testing.T, page string) (names []string) {
	t.Helper()
	punctuation := regexp.MustCompile(`[^\pL\d _-]`)
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)$`).FindAllStringSubmatch(prose(t, page), -1) {
		names = append(names, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
	}
	return names
}
