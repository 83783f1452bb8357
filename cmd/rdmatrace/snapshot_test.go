package main

import (
	"bytes"
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/analyse/snapshot"
	"github.com/rdmatrace/rdmatrace/internal/lab/tracetest"
	"github.com/rdmatrace/rdmatrace/internal/present/text"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// printSnapshot gives what the command prints once it has made these traces.
func printSnapshot(t *testing.T, asJSON bool, traces string) string {
	t.Helper()
	var out bytes.Buffer
	cmd := newSnapshotCommand()
	cmd.SetOut(&out)
	report, err := loadReport(cmd, []string{traces}, model.Options{})
	check(t, err)
	check(t, (&snapshotCommand{json: asJSON}).print(cmd, report))
	return out.String()
}

func TestSnapshotOfAHungJob(t *testing.T) {
	traces := tracetest.Ranks{Driver: "mlx5", Size: 3, PerHost: 3, Strides: []int{1}}.HungFolder(t, 2)
	printed := printSnapshot(t, false, traces)
	rest := strings.Join(strings.Fields(printed), " ")
	for _, want := range []string{
		"rank 2 on", "held up 2 ranks",
		"Rank 0: job", "which drives the queues: polling a CQ MPI_Allreduce", "to rank 1's QP", "no sends outstanding; 8 receives posted",
		"Rank 1: job", "polling a CQ, with the stack of thread",
		"Rank 2: job", "asleep in read read (", "load_checkpoint (job.c:7)",
		"(straggler)", "Coverage on",
	} {
		var found bool
		if _, rest, found = strings.Cut(rest, want); !found {
			t.Fatalf("%q is not in its place in:\n%s", want, printed)
		}
	}

	var taken, report map[string]any
	_, reported, _ := runForOutput("report --json " + traces)
	check(t, json.Unmarshal([]byte(reported), &report))
	check(t, json.Unmarshal([]byte(printSnapshot(t, true, traces)), &taken))
	if processes, _ := taken["processes"].([]any); len(processes) != 3 {
		t.Errorf("its processes are %v", processes)
	}
	if delete(taken, "processes"); !reflect.DeepEqual(taken, report) {
		t.Errorf("the rest is not the report:\n%v\n%v", taken, report)
	}
}

func TestSnapshotWithNoRDMAUser(t *testing.T) {
	var out bytes.Buffer
	idle := model.NewSummarizer(event.Meta{}, model.Options{}).Summary()
	check(t, text.WriteSnapshot(&out, snapshot.Of(diagnose.Diagnose(merge.Of(idle))), text.Options{}))
	if printed := out.String(); !strings.HasPrefix(printed, "No process") || !strings.HasSuffix(printed, "uses RDMA.\n") {
		t.Errorf("got %q", printed)
	}
}

func TestSnapshotRefusesBadTargets(t *testing.T) {
	for line, want := range map[string]string{
		"snapshot":                    "in one way",
		"snapshot -a --cgroup job":    "in one way",
		"record --cgroup job -- true": "in one way",
		"snapshot -a -o -":            "name of a file",
		"snapshot -a -o %x":           "%h",
		"snapshot -a --duration 10ms": "at least 1s",
		"snapshot -a 4242":            "4242",
	} {
		if status, _, stderr := runForOutput(line); status != exitUsage || !strings.Contains(stderr, want) {
			t.Errorf("%s: status %d and %q, want %q", line, status, stderr, want)
		}
	}
}
