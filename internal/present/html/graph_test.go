package html

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/lab/tracetest"
)

// hung is a ring of ranks that all poll, but for rank 2, which is asleep in read.
func hung(t testing.TB, ranks int) *diagnose.Report {
	return reportOf(t, tracetest.Ranks{Driver: "mlx5", Size: ranks, PerHost: 8, Strides: []int{1}}.HungFolder(t, 2))
}

// ring gives each rank of a job on one host its lines.
func ring(t testing.TB, ranks int, linesOf func(job tracetest.Ranks, r int) string) *diagnose.Report {
	job := tracetest.Ranks{Driver: "mlx5", Size: ranks, PerHost: ranks, Strides: []int{1}}
	var ends []tracetest.End
	for r := range ranks {
		ends = append(ends, job.Rank(r).Does(linesOf(job, r), "6s sample"))
	}
	return reportOf(t, tracetest.Files(t, ends...)...)
}

func pollsAt(line int) string {
	return tracetest.Is("polling drives=1 cq=0", 1000, 0) + tracetest.At(1050, "MPI_Recv", "step", line)
}

func allPoll(tracetest.Ranks, int) string { return pollsAt(40) }

func oneIsKilled(job tracetest.Ranks, r int) string {
	if r == 1 {
		return fmt.Sprintf("1s exit signal=9\n1001ms qp_destroy qpn=%d\n1001ms qp_destroy qpn=%d", job.QPN(1, 0), job.QPN(1, 2))
	}
	return pollsAt(40)
}

func eachElsewhere(_ tracetest.Ranks, r int) string {
	if r == 2 {
		return tracetest.Is("asleep drives=1 detail=read", 1000, 0)
	}
	return pollsAt(r)
}

// describeGraph gives that of the worst finding, and checks that each node leads to a finding of the same graph.
func describeGraph(t *testing.T, d *data) (lines []string) {
	t.Helper()
	g := d.Graphs[d.Findings[0].Seat[0]]
	for i, n := range g.Nodes {
		line := fmt.Sprintf("%s (%s): %s %v", n.Name, n.Members, n.Cause, n.Stack)
		if n.Root {
			line += " root"
		}
		var arrows []string
		for _, e := range g.Edges {
			if e.From == i {
				arrows = append(arrows, map[bool]string{false: " -> ", true: " => "}[e.Cycle]+g.Nodes[e.To].Name)
			}
		}
		slices.Sort(arrows)
		lines = append(lines, line+strings.Join(arrows, ""))
		if !slices.ContainsFunc(d.Findings, func(f listedFinding) bool { return f.ID == n.Finding && f.Seat[0] == d.Findings[0].Seat[0] }) {
			t.Errorf("%s leads to finding %d, which the page lacks", n.Name, n.Finding)
		}
	}
	slices.Sort(lines)
	return lines
}

func TestGraphs(t *testing.T) {
	const polls = " [MPI_Recv (libmpi.so.40) step (job.c:40)]"
	most := usualLimits
	most.findings = 1
	for name, c := range map[string]struct {
		report *diagnose.Report
		want   []string
	}{
		"a straggler": {hung(t, 128), []string{
			"127 ranks (0-1, 3-127): peer-late [MPI_Allreduce (libmpi.so.40) step (job.c:40)] -> 127 ranks -> rank 2",
			"rank 2 (pid 30 on host1): straggler [read (libmpi.so.40) load_checkpoint (job.c:7)] root",
		}},
		"a small deadlock": {ring(t, 3, allPoll), []string{
			"rank 0 (pid 10 on host1): deadlock" + polls + " => rank 1 => rank 2",
			"rank 1 (pid 20 on host1): deadlock" + polls + " => rank 0 => rank 2",
			"rank 2 (pid 30 on host1): deadlock" + polls + " => rank 0 => rank 1",
		}},
		"a large deadlock": {ring(t, 20, allPoll), []string{"20 ranks (0-19): deadlock" + polls + " => 20 ranks"}},
		"a rank is killed": {ring(t, 3, oneIsKilled), []string{
			"rank 0 (pid 10 on host1): peer-gone" + polls + " -> rank 1",
			"rank 1 (pid 20 on host1): had been killed by signal 9 [] root",
			"rank 2 (pid 30 on host1): peer-gone" + polls + " -> rank 1",
		}},
	} {
		if diff := cmp.Diff(c.want, describeGraph(t, dataOf(t, c.report, most))); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
	nodes := describeGraph(t, dataOf(t, ring(t, 30, eachElsewhere), most))
	if all := strings.Join(nodes, "\n"); len(nodes) != mostNodes+1 || !strings.Contains(all, "straggler [] root") || !strings.Contains(all, "at various places []") {
		t.Errorf("30 ranks with as many stacks are drawn as\n%s", all)
	}
	if d := dataOf(t, reportOf(t, tracetest.File(t, mlx5Meta(), mlx5Stall)), most); len(d.Graphs) > 0 {
		t.Errorf("one process has the graph %v", d.Graphs)
	}
}

func testGraph(p *tab) {
	p.wantText(".node.root[aria-current=true]", "rank 2", "straggler", "load_checkpoint (job.c:7)")
	p.want("document.querySelectorAll('#nodes .line').length === 2 && layout.rows.some(row => row.lane?.name === 'rank 2, job 30 activity')")
	p.click(".node.folded")
	p.wantText(".node[aria-current=true]", "15 ranks", "0-1, 3-15")
	p.want("view.finding.cause === 'peer-late' && document.activeElement.matches('.folded') && layout.rows.some(row => row.lane?.section === 'rank 0 queues')")
	p.pressWith(shift, "Tab")
	p.press("Enter")
	p.wantText("#finding .name", "straggler")

	// Rank 8 is on the second host, below lanes that fill the box.
	eval[any](p, "byId('lanes').style.maxHeight = '150px'; chooseFinding(model.findings.find(f => f.where.includes('rank 8,')))")
	p.want(`(row => row.lane.name === 'rank 8, job 10 activity' && row.top > layout.height &&
		row.top >= byId('lanes').scrollTop && row.top + AXIS_HEIGHT < byId('lanes').scrollTop + layout.height)(layout.rowOfLane.get(view.finding.own))`)
}
