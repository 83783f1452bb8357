package main

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestRunRefusesWrongUsage(t *testing.T) {
	for arguments, want := range map[string]string{
		"run":                                   "name an experiment",
		"run tennis":                            "tennis",
		"run pingpong --wait never":             "--wait must be",
		"run pingpong --iters 0":                "--iters must be",
		"run pingpong --max-stalls -1":          "--max-stalls cannot be",
		"run pingpong --threads 0":              "--threads must be",
		"run pingpong --listen 7471":            "--listen needs ADDR:PORT",
		"run pingpong --connect :7471":          "--connect needs the server's address",
		"run pingpong --listen :1 --connect :2": "connect listen",
		"run connect --backlog 0":               "--backlog must be",
		"run contend --threads 1,0":             "--threads must be",
		"run contend --duration 0s":             "--duration must be",
	} {
		var stderr strings.Builder
		root := newRootCommand()
		root.SetArgs(strings.Fields(arguments))
		root.SetErr(&stderr)
		status := execute(root)
		if status != exitUsage || !strings.Contains(stderr.String(), want) || strings.Count(stderr.String(), "\n") != 1 {
			t.Errorf("%s: status %d and %q, want status %d and one line with %q", arguments, status, &stderr, exitUsage, want)
		}
	}
}

func TestEachResendGetsItsOwnRow(t *testing.T) {
	const ms = time.Millisecond
	got := clusters([]time.Duration{1 * ms, 3 * ms, 40 * ms, 6150 * ms, 6190 * ms, 12300 * ms})
	want := [][]time.Duration{{1 * ms, 3 * ms}, {40 * ms}, {6150 * ms, 6190 * ms}, {12300 * ms}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
