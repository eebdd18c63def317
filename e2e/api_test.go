package e2e_test

import (
	"flag"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var update = flag.Bool("update", false, "record additions to the API in testdata/api.golden")

// Every line of the golden file is a promise. One that goes is a break, which
// -update does not hide.
func TestAPIKeepsItsPromises(t *testing.T) {
	t.Parallel()
	exports := map[string]string{}
	var public []string
	for _, p := range goList(t, "-export", "-deps", "./bus/...", "./objectstore/...", "./rpcoffload/...", "./cachenode/...", "./logship/...") {
		exports[p.ImportPath] = p.Export
		if strings.HasPrefix(p.ImportPath, module) && !strings.Contains(p.ImportPath, "/internal") {
			public = append(public, p.ImportPath)
		}
	}
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	var api []string
	for _, path := range public {
		pkg, err := compiled.Import(path)
		require.NoError(t, err)
		for _, name := range pkg.Scope().Names() {
			for _, line := range describe(pkg.Scope().Lookup(name)) {
				api = append(api, strings.TrimPrefix(path, module)+": "+line)
			}
		}
	}
	slices.Sort(api)

	const golden = "testdata/api.golden"
	data, err := os.ReadFile(golden)
	require.NoError(t, err)
	promised := strings.FieldsFunc(string(data), func(r rune) bool { return r == '\n' || r == '\r' })
	without := func(lines, others []string) []string {
		return slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(others, line) })
	}
	require.Empty(t, without(promised, api), "these have gone or changed, which breaks users' programs")
	if *update {
		require.NoError(t, os.WriteFile(golden, []byte(strings.Join(api, "\n")+"\n"), 0o644))
		return
	}
	require.Empty(t, without(api, promised), "these are new; if they are meant for good, run: go test ./e2e -run TestAPI -update")
}

// describe gives a line for an exported object, and one for each exported field
// and method, also of an alias for an internal type.
func describe(object types.Object) (lines []string) {
	if !object.Exported() {
		return nil
	}
	short := func(p *types.Package) string { return p.Name() }
	name := object.Name()
	switch object := object.(type) {
	case *types.Const:
		return []string{fmt.Sprintf("const %s %s = %s", name, types.TypeString(object.Type(), short), object.Val().ExactString())}
	case *types.Var:
		return []string{fmt.Sprintf("var %s %s", name, types.TypeString(object.Type(), short))}
	case *types.Func:
		return []string{"func " + name + signature(object, short)}
	}
	typ := types.Unalias(object.Type())
	methods := types.NewMethodSet(types.NewPointer(typ))
	switch underlying := typ.Underlying().(type) {
	case *types.Struct:
		lines = append(lines, "type "+name+" struct")
		for i := range underlying.NumFields() {
			if f := underlying.Field(i); f.Exported() {
				lines = append(lines, strings.TrimSpace(fmt.Sprintf("field %s.%s %s %s", name, f.Name(), types.TypeString(f.Type(), short), underlying.Tag(i))))
			}
		}
	case *types.Interface:
		// A new method breaks those who implement it, so the count is promised too.
		lines, methods = append(lines, fmt.Sprintf("type %s interface of %d", name, underlying.NumMethods())), types.NewMethodSet(typ)
	default:
		lines = append(lines, "type "+name+" "+types.TypeString(underlying, short))
	}
	for method := range methods.Methods() {
		if fn := method.Obj().(*types.Func); fn.Exported() {
			lines = append(lines, "method "+name+"."+fn.Name()+signature(fn, short))
		}
	}
	return lines
}

// signature leaves out the names of parameters, which are no promise.
func signature(fn *types.Func, short types.Qualifier) string {
	sig := fn.Signature()
	list := func(tuple *types.Tuple, variadic bool) string {
		var parts []string
		for v := range tuple.Variables() {
			parts = append(parts, types.TypeString(v.Type(), short))
		}
		if variadic {
			parts[len(parts)-1] = "..." + strings.TrimPrefix(parts[len(parts)-1], "[]")
		}
		return "(" + strings.Join(parts, ", ") + ")"
	}
	text := ""
	for param := range sig.TypeParams().TypeParams() {
		text += "[" + param.String() + " " + types.TypeString(param.Constraint(), short) + "]"
	}
	return strings.TrimSuffix(text+list(sig.Params(), sig.Variadic())+" "+list(sig.Results(), false), " ()")
}
