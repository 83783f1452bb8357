package main

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
)

// compiled gives the module's packages whose paths pass a test, with their types.
func compiled(t *testing.T, wanted func(path string) bool) (packages []*types.Package) {
	archives := map[string]string{}
	for _, line := range goList(t, "-export", "-f", "{{.ImportPath}} {{.Export}}", module+"...") {
		path, archive, _ := strings.Cut(line, " ")
		archives[path] = archive
	}
	imports := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(archives[path]) })
	for path := range archives {
		if wanted(path) {
			pkg, err := imports.Import(path)
			check(t, err)
			packages = append(packages, pkg)
		}
	}
	return packages
}

// factNames lists each kind of fact that a finding can have, with its JSON keys.
func factNames(t *testing.T) (lines []string) {
	for _, pkg := range compiled(t, func(path string) bool { return strings.HasPrefix(path, module+"internal/analyse/") }) {
		for _, name := range pkg.Scope().Names() {
			declared, isType := pkg.Scope().Lookup(name).(*types.TypeName)
			if !isType {
				continue
			}
			typ := declared.Type()
			if _, isStruct := typ.Underlying().(*types.Struct); isStruct && name != "Tagged" && types.NewMethodSet(typ).Lookup(nil, "Tell") != nil {
				lines = append(append(lines, "fact "+fact.KindOf(name)), factKeys("fact "+fact.KindOf(name)+" ", typ)...)
			}
		}
	}
	return lines
}

// factKeys is jsonKeys for a type that is known only from its package's export data.
func factKeys(path string, typ types.Type) (lines []string) {
	if types.NewMethodSet(typ).Lookup(nil, "MarshalText") != nil {
		return []string{path + " string"}
	}
	switch typ := typ.Underlying().(type) {
	case *types.Pointer:
		return factKeys(path, typ.Elem())
	case interface{ Elem() types.Type }:
		return factKeys(path+"[]", typ.Elem())
	case *types.Struct:
		for i := range typ.NumFields() {
			if key, _, _ := strings.Cut(reflect.StructTag(typ.Tag(i)).Get("json"), ","); key != "" {
				lines = append(lines, factKeys(path+"."+key, typ.Field(i).Type())...)
			} else if typ.Field(i).Embedded() {
				lines = append(lines, factKeys(path, typ.Field(i).Type())...)
			}
		}
		return lines
	case *types.Basic:
		if typ.Info()&types.IsNumeric == 0 {
			return []string{path + " " + typ.Name()}
		}
	}
	return []string{path + " number"}
}

// exportedNames lists what other Go programs can import, with its types.
func exportedNames(t *testing.T) (lines []string) {
	for _, pkg := range compiled(t, func(path string) bool { return !regexp.MustCompile(`/(internal|cmd|test)(/|$)`).MatchString(path) }) {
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
