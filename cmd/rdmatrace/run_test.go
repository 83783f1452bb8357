package main

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/rdmatrace/rdmatrace/workload"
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

func TestContendConcludesOnTheMostThreads(t *testing.T) {
	result := func(design workload.Design, threads int, rounds int64, p99 time.Duration) (r workload.ContentionResult) {
		r.Design, r.Threads, r.Rounds, r.P99, r.Elapsed = design, threads, rounds, p99, time.Second
		return r
	}
	// The run was interrupted before anything could be compared at 10 threads.
	got := concludeContention([]workload.ContentionResult{
		result(workload.SharedQP, 5, 100, 8*time.Millisecond), result(workload.QPPerThread, 5, 300, 2*time.Millisecond),
		result(workload.SharedQP, 1, 1, 1), result(workload.QPPerThread, 1, 1, 1), result(workload.SharedQP, 10, 1, 1),
	})
	if want := "With 5 threads on a shared QP, 99% of posts took at most 8.0 ms.\n  qp-per-thread: 2.0 ms, at 3.00 times the rate."; got != want {
		t.Errorf("got %q", got)
	}
}
