package bundle

import (
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/present/qpfacts"
	"github.com/rdmatrace/rdmatrace/internal/present/text"
	"github.com/rdmatrace/rdmatrace/internal/schema/facts"
)

// maxQPs bounds the QPs of one trace that are listed without being part of a finding.
const maxQPs = 256

// writeFacts lists what each trace recorded about its host.
func writeFacts(w io.Writer, report *diagnose.Report) error {
	involved := map[*model.QP]bool{}
	for _, finding := range report.Findings {
		peer, _ := report.Job.Peer(finding.QP)
		involved[finding.QP], involved[peer.QP] = true, true
	}
	stalls := queuesAtStalls(report, involved)
	out := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for i, host := range report.Job.Hosts {
		fmt.Fprintf(out, "==== %s (%s)\n\n", text.Safe(host.Name), traceName(i, host.Meta.Host.Name))
		sections := append(host.Meta.Host.Sections(host.Closing), qpfacts.Section(report.Job, host, involved, maxQPs))
		if len(stalls[host]) > 0 {
			sections = append(sections, facts.Section{Title: "Queues at each stall", Rows: stalls[host]})
		}
		for _, section := range sections {
			fmt.Fprintln(out, text.Safe(section.Title))
			for _, row := range section.Rows {
				if row.Label == "" {
					fmt.Fprintf(out, "  %s\n", text.Safe(row.Value))
				} else {
					fmt.Fprintf(out, "  %s\t%s\n", text.Safe(row.Label), text.Safe(row.Value))
				}
			}
			fmt.Fprintln(out)
		}
	}
	return out.Flush()
}
