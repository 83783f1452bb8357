package bundle

import (
	"fmt"
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/present/scope"
	"github.com/rdmatrace/rdmatrace/internal/schema/facts"
)

// maxStalls bounds the findings whose queues are listed.
const maxStalls = 1000

func stateAt(end merge.End, f *diagnose.Finding) (fact.QueueState, bool) {
	return fact.QueueStateOf(end, scope.SpanOn(end.Host, f))
}

// toldStates gives the QPs whose state is among a finding's evidence.
func toldStates(f *diagnose.Finding) map[fact.Queue]bool {
	told := map[fact.Queue]bool{}
	for _, known := range f.Facts {
		if state, is := known.(fact.QueueState); is {
			told[state.QP] = true
		}
	}
	return told
}

// queuesAtStalls gives each host a row for each of its QPs in each finding, and adds those QPs to involved.
func queuesAtStalls(report *diagnose.Report, involved map[*model.QP]bool) map[*merge.Host][]facts.Row {
	findings := report.ByImportance()
	findings = findings[:min(len(findings), maxStalls)]
	slices.SortFunc(findings, func(a, b *diagnose.Finding) int { return a.ID - b.ID })
	rows := map[*merge.Host][]facts.Row{}
	for _, f := range findings {
		for _, end := range scope.Ends(report.Job, f) {
			if state, read := stateAt(end, f); read {
				involved[end.QP] = true
				rows[end.Host] = append(rows[end.Host], facts.Row{
					Label: fmt.Sprintf("finding %d (%s), %s UTC, %s", f.ID, f.Cause, report.Job.WallTime(f.Start).Format("15:04:05.000"), units.Duration(f.Duration)),
					Value: fmt.Sprintf("%v: %v", state.QP, state),
				})
			}
		}
	}
	if len(findings) < len(report.Findings) {
		for host := range rows {
			rows[host] = append(rows[host], facts.Row{Value: fmt.Sprintf("These are of the worst %d of %d findings", len(findings), len(report.Findings))})
		}
	}
	return rows
}
