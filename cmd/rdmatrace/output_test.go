package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/lab/tracetest"
)

// runForOutput runs a command line in this process.
func runForOutput(arguments string) (status int, stdout, stderr string) {
	var out, errOut strings.Builder
	root := newRootCommand()
	root.SetArgs(strings.Fields(arguments))
	root.SetOut(&out)
	root.SetErr(&errOut)
	return execute(root), out.String(), errOut.String()
}

// inFolderWithTrace moves to a folder that holds only test.rdt.
func inFolderWithTrace(t *testing.T) {
	t.Chdir(filepath.Dir(tracetest.File(t, tracetest.Meta(1), `
		0   thread tid=4 pid=4 comm=secretsim
		1ms wait   tid=4 verb=ibv_get_cq_event duration_ns=50us`)))
}

func TestExportReadsATraceOrItsBundle(t *testing.T) {
	inFolderWithTrace(t)
	for _, step := range []struct{ arguments, want string }{
		{"export --format jsonl test.rdt", `"comm":"secretsim"`},
		{"export --format hlog -o /dev/stdout .", "Tag=host1/wait,"},
		{"bundle test.rdt", ""},
		{"export --format perfetto rdmatrace-bundle.tar.gz", "Thread 4 secretsim: waits"},
		{"bundle --redact -o clean.tar.gz rdmatrace-bundle.tar.gz", ""},
		{"export --format jsonl clean.tar.gz", `"comm":"program1"`},
	} {
		if status, stdout, stderr := runForOutput(step.arguments); status != 0 || !strings.Contains(stdout, step.want) {
			t.Fatalf("%s: status %d, %q and %q, want %q", step.arguments, status, stdout, stderr, step.want)
		}
	}
}

func TestRefusedOutputLeavesNothing(t *testing.T) {
	inFolderWithTrace(t)
	for arguments, want := range map[string]struct {
		status int
		text   string
	}{
		"export test.rdt":                            {exitUsage, "--format must be"},
		"export --format jsonl":                      {exitUsage, "name a trace"},
		"export --format perfetto --max-events -1 .": {exitUsage, "--max-events"},
		"export --format jsonl -o test.rdt test.rdt": {exitUsage, "also an input"},
		"export --format jsonl -o test.rdt .":        {exitFailed, "is a trace"},
		"export --format jsonl -o out absent.rdt":    {exitFailed, "absent.rdt"},
		"bundle --stall 0 test.rdt":                  {exitUsage, "--stall"},
		"bundle -o absent/case.tar.gz test.rdt":      {exitFailed, "cannot create absent/case.tar.gz: no such file or directory; make the folder absent first"},
	} {
		status, _, stderr := runForOutput(arguments)
		if status != want.status || !strings.Contains(stderr, want.text) || strings.Count(stderr, "\n") != 1 {
			t.Errorf("%s: status %d and %q, want %+v", arguments, status, stderr, want)
		}
	}
	if entries, _ := os.ReadDir("."); len(entries) != 1 {
		t.Errorf("the folder holds %v", entries)
	}
}
