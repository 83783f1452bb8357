package main

import (
	"os"
	"strings"
	"testing"
)

func TestWatchRefusesBadFlagsBeforeItTouchesAnything(t *testing.T) {
	t.Chdir(t.TempDir())
	for line, want := range map[string]string{
		"watch":                           "--dir /var/lib/rdmatrace",
		"watch --dir w ./app":             "unknown command",
		"watch --dir w --keep 1K":         "at least 64K",
		"watch --dir w --keep much":       "such as 500M",
		"watch --dir w --stall 0":         "at least 1ms",
		"watch --dir w --on-finding=":     "needs a command",
		"watch --dir w --metrics app.rdt": "rdmatrace.prom",
	} {
		if status, _, stderr := runForOutput(line); status != exitUsage || !strings.Contains(stderr, want) {
			t.Errorf("%s: status %d and %q, want %q", line, status, stderr, want)
		}
	}
	if left, _ := os.ReadDir("."); len(left) > 0 {
		t.Errorf("%v is left", left)
	}
}

func TestTheHookStaysOutOfTheTrace(t *testing.T) {
	got := strings.Join(withoutHook([]string{"watch", "--on-finding", "curl secret", "--on-finding=secret", "--dir", "w"}), " ")
	if got != "watch --on-finding COMMAND --on-finding=COMMAND --dir w" {
		t.Errorf("the trace has %q", got)
	}
}
