// Package qpfacts lists the attributes and depths of QPs, for the page and the bundle alike.
package qpfacts

import (
	"fmt"
	"strings"

	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/internal/schema/facts"
)

// Section lists a trace's first few QPs, and any others that are involved in a finding.
func Section(job *merge.Job, host *merge.Host, involved map[*model.QP]bool, first int) facts.Section {
	section := facts.Section{Title: "QP attributes"}
	for i, qp := range host.QPs {
		if i < first || involved[qp] {
			value := Describe(job, qp)
			if qp.Has(event.AttrState) {
				// Describe leaves this out: after an orderly disconnect it is ERR.
				value += fmt.Sprintf(", last state %v", qp.Attr.State)
			}
			section.Rows = append(section.Rows, facts.Row{Label: fmt.Sprintf("%s QP %d", qp.DeviceName, qp.QPN), Value: value})
		}
	}
	if len(section.Rows) < len(host.QPs) || len(host.QPs) == 0 {
		note := fmt.Sprintf("%d of %d QPs are listed", len(section.Rows), len(host.QPs))
		section.Rows = append(section.Rows, facts.Row{Value: note})
	}
	return section
}

// Describe gives a QP's rows in one line.
func Describe(job *merge.Job, qp *model.QP) string {
	var parts []string
	for _, row := range Rows(job, qp) {
		if row.Label == typeLabel || row.Label == "" {
			parts = append(parts, row.Value)
		} else {
			parts = append(parts, row.Label+" "+row.Value)
		}
	}
	return strings.Join(parts, ", ")
}

const typeLabel = "type"

// Rows gives what is known of a QP. An attribute that was never set has no row, and a remark has no label.
func Rows(job *merge.Job, qp *model.QP) []facts.Row {
	a := &qp.Attr
	rows := []facts.Row{{Label: typeLabel, Value: qp.Type.String()}, {Label: "pid", Value: fmt.Sprint(qp.PID)}}
	add := func(bit int64, label string, value any) {
		if qp.Has(bit) || qp.Limits.Mask&bit != 0 {
			rows = append(rows, facts.Row{Label: label, Value: fmt.Sprint(value)})
		}
	}
	add(event.AttrPort, "port", a.Port)
	add(event.AttrDestQPN, "dest_qpn", a.DestQPN)
	if peer, paired := job.Peer(qp); paired {
		add(event.AttrDestQPN, "peer on", peer.Host.Name)
	}
	if qp.DestGID != "" {
		add(event.AttrPath, "dgid", qp.DestGID)
		add(event.AttrPath, "sgid_index", a.GIDIndex)
		add(event.AttrPath, "traffic_class", a.TrafficClass)
	}
	add(event.AttrPath, "dlid", a.DestLID)
	add(event.AttrPath, "sl", a.ServiceLevel)
	add(event.AttrMTU, "mtu", a.MTU)
	timeout := "none"
	if a.Timeout != 0 {
		timeout = units.Timer(qp.ACKTimeout())
	}
	add(event.AttrTimeout, "timeout", fmt.Sprintf("%d (%s)", a.Timeout, timeout))
	add(event.AttrRetryCount, "retry_cnt", a.RetryCount)
	add(event.AttrRNRRetry, "rnr_retry", a.RNRRetry)
	add(event.AttrMinRNRTimer, "min_rnr_timer", fmt.Sprintf("%d (%s)", a.MinRNRTimer, units.Timer(event.RNRTimer(a.MinRNRTimer))))
	add(event.AttrReadDepth, "max_rd_atomic", qp.Limits.ReadDepth)
	add(event.AttrResponderDepth, "max_dest_rd_atomic", qp.Limits.ResponderDepth)
	add(event.AttrQKey, "qkey", fmt.Sprintf("%#x", qp.Limits.QKey))
	add(event.AttrSendPSN, "sq_psn", fmt.Sprintf("%#x", a.SendPSN))
	add(event.AttrRecvPSN, "rq_psn", fmt.Sprintf("%#x", a.RecvPSN))
	if qp.SRQ != 0 {
		rows = append(rows, facts.Row{Value: "shared receive queue"})
	}
	if qp.DEVX != 0 {
		rows = append(rows, facts.Row{Value: "made by DEVX"})
	}
	return append(rows, depthsOf(qp)...)
}

// depthsOf gives the capacities that are known of a QP's queues.
func depthsOf(qp *model.QP) (rows []facts.Row) {
	add := func(name string, capacity int64) {
		if capacity > 0 {
			rows = append(rows, facts.Row{Label: name + " depth", Value: fmt.Sprint(capacity)})
		}
	}
	var sends, receives int64
	for _, state := range qp.Sends {
		sends = max(sends, state.Is.Capacity)
	}
	for _, state := range *qp.Receives {
		receives = max(receives, state.Is.Capacity)
	}
	add("send", sends)
	add("receive", receives)
	if qp.Send != nil && qp.Send == qp.Recv {
		add("CQ", qp.Send.Size)
		return rows
	}
	if qp.Send != nil {
		add("send CQ", qp.Send.Size)
	}
	if qp.Recv != nil {
		add("receive CQ", qp.Recv.Size)
	}
	return rows
}
