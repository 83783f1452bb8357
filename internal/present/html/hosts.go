package html

import (
	"cmp"
	"fmt"
	"path/filepath"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/present/qpfacts"
	"github.com/rdmatrace/rdmatrace/internal/present/scope"
	"github.com/rdmatrace/rdmatrace/internal/schema/facts"
)

// recording is what one trace says of its host. Two of one host may differ, in their counters above all.
type recording struct {
	Name  string `json:"name"`
	About string `json:"about"`
	// Facts and QPs are nil for the traces past the limit.
	Facts []facts.Section `json:"facts"`
	QPs   *facts.Section  `json:"qps"`
}

// describeTrace reads like "server.rdt, for 3.10 s from 2026-12-26 08:52:19 UTC".
func describeTrace(job *merge.Job, host *merge.Host) string {
	return fmt.Sprintf("%s, for %s from %s", clip(filepath.Base(host.Source.Name)), units.Duration(time.Duration(host.End-host.Start)),
		job.WallTime(host.Clock.ToJob(host.Start)).Format(wallTime))
}

// addRecordings numbers the traces. Those with the worst findings are the first to get their facts.
func (d *data) addRecordings(r *diagnose.Report, findings []*diagnose.Finding, involved map[*model.QP]int, most limits) map[*merge.Host]int {
	const mostOfTrace = 256
	numbers := map[*merge.Host]int{}
	for i, c := range r.Coverage {
		numbers[c.Host], d.Recordings = i, append(d.Recordings, recording{Name: clip(c.Name()), About: describeTrace(r.Job, c.Host)})
	}
	var wanted []*merge.Host
	for _, f := range findings {
		wanted = append(wanted, f.Host, cmp.Or(f.Culprit, f.Host))
	}
	listed := map[*model.QP]bool{}
	for qp := range involved {
		listed[qp] = true
	}
	first := min(most.qps/len(r.Job.Hosts), mostOfTrace)
	for _, host := range append(wanted, r.Job.Hosts...) {
		if to := &d.Recordings[numbers[host]]; to.QPs == nil && most.hosts > 0 {
			const mostSections = 200
			for _, section := range head(host.Meta.Host.Sections(host.Closing), mostSections) {
				to.Facts = append(to.Facts, safeSection(section))
			}
			to.QPs = new(safeSection(qpfacts.Section(r.Job, host, listed, first)))
			most.hosts--
		}
	}
	return numbers
}

// addQPs describes both ends of each finding's QPs, and numbers those.
func (d *data) addQPs(job *merge.Job, findings []*diagnose.Finding) (numbers map[*model.QP]int, ofFinding [][]int) {
	const mostEnds = 4
	numbers = map[*model.QP]int{}
	for _, f := range findings {
		ends := []int{}
		for _, end := range head(scope.Ends(job, f), mostEnds) {
			if _, known := numbers[end.QP]; !known {
				title := fmt.Sprintf("%s %s QP %d", end.Host.Name, end.QP.DeviceName, end.QP.QPN)
				numbers[end.QP], d.QPs = len(d.QPs), append(d.QPs, safeSection(facts.Section{Title: title, Rows: qpfacts.Rows(job, end.QP)}))
			}
			ends = append(ends, numbers[end.QP])
		}
		ofFinding = append(ofFinding, ends)
	}
	return numbers, ofFinding
}

func safeSection(section facts.Section) facts.Section {
	const mostRows = 1000
	safe := facts.Section{Title: clip(section.Title)}
	for _, row := range head(section.Rows, mostRows) {
		safe.Rows = append(safe.Rows, facts.Row{Label: clip(row.Label), Value: clip(row.Value)})
	}
	if more := len(section.Rows) - mostRows; more > 0 {
		safe.Rows = append(safe.Rows, facts.Row{Value: fmt.Sprintf("And %d more, in facts.txt of rdmatrace bundle.", more)})
	}
	return safe
}
