package settings

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// keyPrefix is what confines a key to cmd: "history.serve." or, for the root, "".
func keyPrefix(cmd *cobra.Command) string {
	if !cmd.HasParent() {
		return ""
	}
	return keyPrefix(cmd.Parent()) + cmd.Name() + "."
}

// addKeys adds the keys that reach cmd or a command below it.
func addKeys(keys map[string]bool, cmd *cobra.Command) {
	add := func(f *pflag.Flag) {
		for scope := cmd; scope != nil && isSetting(f) && f.Name != ConfigFlag; scope = scope.Parent() {
			keys[keyPrefix(scope)+f.Name] = true
		}
	}
	cmd.LocalFlags().VisitAll(add)
	cmd.InheritedFlags().VisitAll(add)
	for _, sub := range cmd.Commands() {
		addKeys(keys, sub)
	}
}

// checkKeys refuses the first key that no command knows. One file may serve
// several commands, so a key of another command is no error.
func checkKeys(root *cobra.Command, entries map[string]entry) error {
	known := map[string]bool{}
	addKeys(known, root)
	isSection := func(name string) bool {
		for key := range known {
			if strings.HasPrefix(key, name+".") {
				return true
			}
		}
		return false
	}
	byLine := func(a, b string) int { return cmp.Or(entries[a].line-entries[b].line, cmp.Compare(a, b)) }
	for _, name := range slices.SortedFunc(maps.Keys(entries), byLine) {
		e := entries[name]
		if known[name] || len(e.values) == 0 && isSection(name) {
			continue
		}
		candidates := append(slices.Sorted(maps.Keys(known)), flinkRetention)
		nearest := slices.MinFunc(candidates, func(a, b string) int {
			return levenshtein.ComputeDistance(name, a) - levenshtein.ComputeDistance(name, b)
		})
		return fmt.Errorf("line %d: unknown key %q: the nearest is %q", e.line, e.key, nearest)
	}
	return nil
}
