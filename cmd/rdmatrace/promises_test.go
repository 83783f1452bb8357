package main

import (
	"flag"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/rdmatrace/rdmatrace/internal/analyse/compare"
	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/analyse/rules"
	"github.com/rdmatrace/rdmatrace/internal/analyse/snapshot"
	"github.com/rdmatrace/rdmatrace/internal/present/doctor"
	"github.com/rdmatrace/rdmatrace/internal/present/jsonreport"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
)

var update = flag.Bool("update", false, "add what is new to "+promisesFile)

const promisesFile = "testdata/promises.txt"

// TestPromises holds the names that scripts, programs and old traces depend on. Even -update removes none.
func TestPromises(t *testing.T) {
	content, err := os.ReadFile(promisesFile)
	check(t, err)
	promised := strings.FieldsFunc(string(content), func(r rune) bool { return r == '\n' })
	offered := slices.Concat(exportedNames(t), commandLineNames(), diagnosisNames(), factNames(t), eventNames(),
		jsonKeys("json report ", jsonreport.Shape), jsonKeys("json doctor ", reflect.TypeFor[doctor.Report]()),
		jsonKeys("json compare ", reflect.TypeFor[compare.Comparison]()),
		jsonKeys("json meta ", reflect.TypeFor[event.Meta]()), jsonKeys("json snapshot .processes", reflect.TypeFor[[]snapshot.Process]()))
	for _, line := range promised {
		if !slices.Contains(offered, line) {
			t.Errorf("this promise is broken: %s", line)
		}
	}
	for _, line := range offered {
		if !slices.Contains(promised, line) && !*update {
			t.Errorf("this is new; to promise it for good, run go test ./cmd/rdmatrace -run Promises -update: %s", line)
		}
	}
	if *update {
		all := slices.Compact(slices.Sorted(slices.Values(append(promised, offered...))))
		check(t, os.WriteFile(promisesFile, []byte(strings.Join(all, "\n")+"\n"), 0o644))
	}
}

func commandLineNames() []string {
	lines := []string{
		fmt.Sprint("exit failed ", exitFailed), fmt.Sprint("exit usage ", exitUsage),
		fmt.Sprint("exit matched ", exitMatched), fmt.Sprint("exit recorder-failed ", exitRecorderFailed),
	}
	root := newRootCommand()
	root.InitDefaultVersionFlag()
	for _, cmd := range allCommands(root) {
		if cmd.Hidden {
			continue
		}
		name := "command " + cmd.CommandPath()
		lines = append(lines, name)
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			if flag.Hidden {
				return
			}
			lines = append(lines, fmt.Sprintf("%s --%s %s", name, flag.Name, flag.Value.Type()))
			if flag.Shorthand != "" {
				lines = append(lines, fmt.Sprintf("%s -%s is --%s", name, flag.Shorthand, flag.Name))
			}
		})
	}
	return lines
}

func diagnosisNames() (lines []string) {
	for _, cause := range rules.Causes() {
		lines = append(lines, "cause "+string(cause))
	}
	for _, confidence := range []diagnose.Confidence{diagnose.Confirmed, diagnose.Likely, diagnose.None} {
		lines = append(lines, "confidence "+string(confidence))
	}
	for _, kind := range []model.SubjectKind{model.OfThread, model.OfQueue, model.OfConnection, model.OfKernelClient} {
		lines = append(lines, "subject "+string(kind))
	}
	for stage := range event.NumStages {
		lines = append(lines, "stage "+stage.String())
	}
	return lines
}

// eventNames gives the numbers that a trace stores, with the words that export gives them.
func eventNames() (lines []string) {
	const mostValues = 64
	for _, schema := range event.Schemas() {
		lines = append(lines, fmt.Sprintf("event %s is kind %d", schema.Name, schema.Kind))
		if schema.Text != "" {
			lines = append(lines, fmt.Sprintf("event %s.%s is its text", schema.Name, schema.Text))
		}
		for i, field := range schema.Fields {
			lines = append(lines, fmt.Sprintf("event %s.%s is field %d", schema.Name, field, i))
			for e := (trace.Event{Kind: schema.Kind}); e.Args[i] < mostValues; e.Args[i]++ {
				if label := event.Label(&e, i); label != "" && !strings.HasPrefix(label, "unknown(") {
					lines = append(lines, fmt.Sprintf("event %s.%s %d means %s", schema.Name, field, e.Args[i], label))
				}
			}
		}
	}
	return lines
}

// jsonKeys lists the values in a type's JSON, as jq would reach them.
func jsonKeys(path string, shape reflect.Type) (lines []string) {
	if shape == reflect.TypeFor[fact.Tagged]() {
		return []string{path + ".kind string"}
	}
	switch shape.Kind() {
	case reflect.Pointer:
		return jsonKeys(path, shape.Elem())
	case reflect.Slice, reflect.Map:
		return jsonKeys(path+"[]", shape.Elem())
	case reflect.String, reflect.Bool:
		return []string{path + " " + shape.Kind().String()}
	case reflect.Struct:
		for _, field := range reflect.VisibleFields(shape) {
			if key, _, _ := strings.Cut(field.Tag.Get("json"), ","); key != "" && key != "-" {
				lines = append(lines, jsonKeys(path+"."+key, field.Type)...)
			}
		}
		return lines
	}
	return []string{path + " number"}
}
