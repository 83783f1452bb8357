// Package diagnose is the arbiter. It puts each stall to every rule, picks one claim, caps its confidence by
// what the recording saw, links the findings that wait on each other, and only then has their facts put into words.
package diagnose

import (
	"github.com/rdmatrace/rdmatrace/internal/analyse/evidence"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
)

// Diagnose names the cause of every stall, hang and failure in a job.
func Diagnose(job *merge.Job) *Report {
	d := newDocket(job)
	job.Review(d.hear)
	return newReport(job, d.close(), d.charges)
}

// Findings is those of Diagnose, without the rest of a report. That visits every QP, however idle.
func Findings(job *merge.Job) []*Finding {
	d := newDocket(job)
	job.Review(d.hear)
	return numbered(d.close())
}

// findingsOf judges and links the stalls of one view. The findings have no words yet.
func findingsOf(gathered *evidence.Job) []*Finding {
	findings := judge(gathered.Stalls)
	findings = append(findings, judge(gathered.Unslept())...)
	findings = append(findings, judge(gathered.Unexplained())...)
	findings, edges := untangle(gathered, append(findings, judge(gathered.Polls())...))
	linkOutages(gathered, findings)
	link(gathered, findings, edges)
	return followClients(gathered, findings)
}

// judge gives a finding for each stall that some rule claims.
func judge(stalls []*evidence.Stall) (findings []*Finding) {
	var borrowers []hearing
	for _, s := range stalls {
		// A retry belongs to the thread that waits for its send. Only if none does may another have it.
		if h := hear(s); h.borrows() {
			borrowers = append(borrowers, h)
		} else if f := h.decide(); f != nil {
			findings = append(findings, f)
		}
	}
	for _, h := range borrowers {
		findings = append(findings, h.decide())
	}
	return findings
}
