package main

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"
)

// exportedNames lists what other Go programs can import, with its types.
func exportedNames(t *testing.T) (lines []string) {
	archives := map[string]string{}
	var public []string
	for _, line := range goList(t, "-export", "-f", "{{.ImportPath}} {{.Export}}", module+"...") {
		path, archive, _ := strings.Cut(line, " ")
		if !regexp.MustCompile(`/(internal|cmd|test)(/|$)`).MatchString(path) {
			archives[path], public = archive, append(public, path)
		}
	}
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(archives[path]) })
	for _, path := range public {
		pkg, err := compiled.Import(path)
		check(t, err)
		for _, name := range pkg.Scope().Names() {
			if object := pkg.Scope().Lookup(name); object.Exported() {
				lines = append(lines, describeObject("go "+pkg.Name()+"."+name, object)...)
			}
		}
	}
	for _, line := range lines {
		if strings.Contains(line, "/internal/") || strings.Contains(line, "github.com/") || strings.Contains(line, "_Ctype") {
			t.Errorf("this gives away a type that we cannot promise: %s", line)
		}
	}
	return lines
}

func describeObject(name string, object types.Object) []string {
	switch object := object.(type) {
	case *types.Const:
		return []string{fmt.Sprintf("%s const %s = %s", name, typeName(object.Type()), object.Val())}
	case *types.TypeName:
		return describeType(name, object.Type())
	}
	return []string{name + " " + typeName(object.Type())}
}

func describeType(name string, typ types.Type) []string {
	lines := []string{name + " type " + typeName(typ.Underlying())}
	if fields, isStruct := typ.Underlying().(*types.Struct); isStruct {
		lines[0] = name + " type struct"
		for field := range fields.Fields() {
			if field.Exported() {
				lines = append(lines, name+"."+field.Name()+" "+typeName(field.Type()))
			}
		}
	}
	for method := range types.NewMethodSet(types.NewPointer(typ)).Methods() {
		if method.Obj().Exported() {
			lines = append(lines, name+"."+method.Obj().Name()+" method "+typeName(method.Type()))
		}
	}
	return lines
}

// parameterName is no part of a function's type.
var parameterName = regexp.MustCompile(`(\(|, )\w+ `)

func typeName(typ types.Type) string {
	text := types.TypeString(typ, func(pkg *types.Package) string {
		if strings.Contains(pkg.Path(), "/internal/") {
			return pkg.Path()
		}
		return strings.TrimPrefix(pkg.Path(), module)
	})
	return parameterName.ReplaceAllString(text, "$1")
}
