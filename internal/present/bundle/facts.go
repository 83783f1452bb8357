package bundle

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/present/text"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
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
		sections := append(host.Meta.Host.Sections(host.Closing), qpSection(report.Job, host, involved))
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

func qpSection(job *merge.Job, host *merge.Host, involved map[*model.QP]bool) facts.Section {
	section := facts.Section{Title: "QP attributes"}
	for i, qp := range host.QPs {
		if i < maxQPs || involved[qp] {
			label := fmt.Sprintf("%s QP %d", qp.DeviceName, qp.QPN)
			value := describeQP(job, qp)
			if qp.Has(event.AttrState) {
				// The summary leaves this out: after an orderly disconnect it is ERR.
				value += fmt.Sprintf(", last state %v", qp.Attr.State)
			}
			section.Rows = append(section.Rows, facts.Row{Label: label, Value: value})
		}
	}
	if len(section.Rows) < len(host.QPs) || len(host.QPs) == 0 {
		note := fmt.Sprintf("%d of %d QPs are listed", len(section.Rows), len(host.QPs))
		section.Rows = append(section.Rows, facts.Row{Value: note})
	}
	return section
}

func describeQP(job *merge.Job, qp *model.QP) string {
	a := &qp.Attr
	parts := []string{qp.Type.String(), fmt.Sprintf("pid %d", qp.PID)}
	add := func(bit int64, format string, args ...any) {
		if qp.Has(bit) || qp.Limits.Mask&bit != 0 {
			parts = append(parts, fmt.Sprintf(format, args...))
		}
	}
	add(event.AttrPort, "port %d", a.Port)
	add(event.AttrDestQPN, "dest_qpn %d", a.DestQPN)
	if peer, paired := job.Peer(qp); paired {
		add(event.AttrDestQPN, "peer on %s", peer.Host.Name)
	}
	if qp.DestGID != "" {
		add(event.AttrPath, "dgid %s, sgid_index %d, traffic_class %d", qp.DestGID, a.GIDIndex, a.TrafficClass)
	}
	add(event.AttrPath, "dlid %d, sl %d", a.DestLID, a.ServiceLevel)
	add(event.AttrMTU, "mtu %d", a.MTU)
	timeout := "none"
	if a.Timeout != 0 {
		timeout = units.Timer(qp.ACKTimeout())
	}
	add(event.AttrTimeout, "timeout %d (%s)", a.Timeout, timeout)
	add(event.AttrRetryCount, "retry_cnt %d", a.RetryCount)
	add(event.AttrRNRRetry, "rnr_retry %d", a.RNRRetry)
	add(event.AttrMinRNRTimer, "min_rnr_timer %d (%s)", a.MinRNRTimer, units.Timer(event.RNRTimer(a.MinRNRTimer)))
	add(event.AttrReadDepth, "max_rd_atomic %d", qp.Limits.ReadDepth)
	add(event.AttrResponderDepth, "max_dest_rd_atomic %d", qp.Limits.ResponderDepth)
	add(event.AttrQKey, "qkey %#x", qp.Limits.QKey)
	add(event.AttrSendPSN, "sq_psn %#x", a.SendPSN)
	add(event.AttrRecvPSN, "rq_psn %#x", a.RecvPSN)
	if qp.SRQ != 0 {
		parts = append(parts, "shared receive queue")
	}
	if qp.DEVX != 0 {
		parts = append(parts, "made by DEVX")
	}
	return strings.Join(append(parts, depthsOf(qp)...), ", ")
}
