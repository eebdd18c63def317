package tree_test

import (
	"bytes"
	"io/fs"
	"os"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore/internal/tree"
)

// A tree's key is the hash of its bytes, so a folder must give the same bytes for ever.
func TestFolderGivesTheTreeOfVersion1(t *testing.T) {
	frozen, err := os.ReadFile("testdata/v1/tree.json")
	require.NoError(t, err)
	folder := fstest.MapFS{
		"bin/run": {Data: []byte("#!/bin/sh\n"), Mode: 0o755},
		"empty":   {Mode: fs.ModeDir},
		"latest":  {Data: []byte("bin/run"), Mode: fs.ModeSymlink},
	}
	listed, err := tree.List(t.Context(), folder)
	require.NoError(t, err)
	require.NoError(t, tree.Hash(t.Context(), folder, []*tree.Entry{&listed.Entries[1]}))
	encoded, err := tree.Encode(listed)
	require.NoError(t, err)
	require.Equal(t, string(frozen), string(encoded))
	decoded, err := tree.Decode(frozen)
	require.NoError(t, err)
	require.Equal(t, listed, decoded)

	for cut := range len(frozen) - 1 {
		_, err := tree.Decode(frozen[:cut])
		require.ErrorIs(t, err, bus.ErrInvalid, "cut at %d", cut)
	}
	_, err = tree.Decode(bytes.Replace(frozen, []byte(":1,"), []byte(":2,"), 1))
	require.ErrorIs(t, err, bus.ErrVersion)
}

func TestLayoutThatCouldLeaveItsFolderOrCollideIsRefused(t *testing.T) {
	dir := func(path string) tree.Entry { return tree.Entry{Path: path, Type: tree.Dir} }
	link := func(path, target string) tree.Entry { return tree.Entry{Path: path, Type: tree.Link, Target: target} }
	for name, entries := range map[string][]tree.Entry{
		"a step up":              {dir("../a")},
		"an absolute link":       {link("a", "/etc")},
		"a link upwards":         {link("a", "..")},
		"a step up from a link":  {dir("d"), link("d/self", ".."), link("out", "d/self/..")},
		"a path through a link":  {link("a", "b"), dir("a/c"), dir("b")},
		"names that differ only": {dir("A"), dir("a")},
		"two spellings":          {dir("e\u0301"), dir("\u00e9")},
	} {
		require.ErrorIs(t, tree.CheckLayout(tree.Tree{Entries: entries}), bus.ErrInvalid, name)
	}
	require.NoError(t, tree.CheckLayout(tree.Tree{Entries: []tree.Entry{dir("a"), link("a/up", "../b"), dir("b")}}))
}
