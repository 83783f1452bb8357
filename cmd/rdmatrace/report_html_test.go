package main

import (
	"os"
	"strings"
	"testing"
)

func TestThePageIsWholeOrAbsent(t *testing.T) {
	inFolderWithTrace(t)
	for _, step := range []struct {
		arguments string
		status    int
		want      string
	}{
		{"bundle -o case.tar.gz test.rdt", 0, ""},
		{"report --html case.tar.gz case.tar.gz", exitUsage, "also an input"},
		{"report --html test.rdt .", exitFailed, "is a trace"},
		{"report --html absent/page.html test.rdt", exitFailed, "cannot create absent/page.html"},
		{"report --html half.html absent.rdt", exitFailed, "absent.rdt"},
		{"report --html page.html case.tar.gz", 0, ""},
	} {
		if status, _, stderr := runForOutput(step.arguments); status != step.status || !strings.Contains(stderr, step.want) {
			t.Errorf("%s: status %d and %q, want %d and %q", step.arguments, status, stderr, step.status, step.want)
		}
	}
	page, _ := os.ReadFile("page.html")
	if entries, _ := os.ReadDir("."); len(entries) != 3 || !strings.HasSuffix(strings.TrimSpace(string(page)), "</html>") {
		t.Errorf("the folder holds %v, and the page has %d bytes", entries, len(page))
	}
}
