package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// verdicts is what a later release must still say of an old trace. It may say it in other words.
type verdicts struct {
	Schema int
	Hosts  []struct {
		Name     string
		Events   int64
		Lost     int64 `json:"lost_events"`
		Complete bool
	}
	Findings []struct {
		ID, PID, TID                  int64
		Cause, Confidence, Host, Call string
		CausedBy                      *int `json:"caused_by"`
		Ongoing                       bool
	}
	Latency []stageCount
}

type stageCount struct {
	Stage, Driver string
	Count         int64
}

// TestReleasedFiles reads real recordings of every format version. Those files are never made again.
func TestReleasedFiles(t *testing.T) {
	reports, err := filepath.Glob("testdata/format*/*.json")
	if err != nil || len(reports) == 0 {
		t.Fatalf("no expected reports: %v", err)
	}
	for _, report := range reports {
		path := strings.TrimSuffix(report, ".json")
		t.Run(filepath.Base(path), func(t *testing.T) {
			expected, err := os.ReadFile(report)
			check(t, err)
			status, actual, stderr := runForOutput("report --json --stall 200ms " + path)
			if status != 0 || stderr != "" {
				t.Fatalf("status %d: %s", status, stderr)
			}
			compareReports(t, expected, []byte(actual))
			for _, command := range []string{"timeline", "export --format jsonl", "bundle --redact -o -"} {
				if status, stdout, stderr := runForOutput(command + " " + path); status != 0 || stdout == "" {
					t.Errorf("%s: status %d: %s", command, status, stderr)
				}
			}
		})
	}
}

func compareReports(t *testing.T, expected, actual []byte) {
	var want, got verdicts
	check(t, json.Unmarshal(expected, &want))
	check(t, json.Unmarshal(actual, &got))
	got.Latency = slices.DeleteFunc(got.Latency, func(row stageCount) bool { return !slices.Contains(want.Latency, row) })
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("the diagnosis has changed (-expected +now):\n%s", diff)
	}

	var before, now any
	check(t, json.Unmarshal(expected, &before))
	check(t, json.Unmarshal(actual, &now))
	keysNow := keysIn("", now)
	for _, key := range slices.Compact(slices.Sorted(slices.Values(keysIn("", before)))) {
		if !slices.Contains(keysNow, key) {
			t.Errorf("the report has lost %s", key)
		}
	}
}

func keysIn(path string, value any) (keys []string) {
	switch value := value.(type) {
	case map[string]any:
		for key, member := range value {
			keys = append(append(keys, fmt.Sprint(path, ".", key)), keysIn(path+"."+key, member)...)
		}
	case []any:
		for _, element := range value {
			keys = append(keys, keysIn(path+"[]", element)...)
		}
	}
	return keys
}

func TestFailOnMatchesAReleasedTrace(t *testing.T) {
	for cause, want := range map[string]int{"rnr-retry": exitMatched, "cm-backlog": 0, "no-such-cause": exitUsage} {
		if status, _, stderr := runForOutput("report --fail-on " + cause + " testdata/format1/causes.rdt"); status != want {
			t.Errorf("%s: status %d, want %d: %s", cause, status, want, stderr)
		}
	}
}
