package diagnose

import (
	"cmp"
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/evidence"
	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/analyse/rules"
)

// This file makes a port that went down the root of the losses on its connections.

// linkSlack is how long a link may be dead before its driver says so, and after it says that it is back.
// Linux alone holds a change of carrier back for up to a second.
const linkSlack = 2 * time.Second

// outage is a port's time down, on the job's clock.
type outage struct {
	model.Span
	root *Finding
	// qps holds the port's QPs and their peers.
	qps map[*model.QP]bool
}

func linkOutages(job *evidence.Job, findings []*Finding) {
	var outages []outage
	for _, f := range findings {
		if isOutage(f) {
			outages = append(outages, outageOf(job, f))
		}
	}
	slices.SortStableFunc(outages, func(x, y outage) int { return cmp.Compare(x.Start, y.Start) })
	for _, o := range outages {
		for _, f := range findings {
			if root := cmp.Or(o.root.CausedBy, o.root); f.CausedBy == nil && f != root && o.explains(f) {
				down := o.root.stall.Failure
				f.CausedBy, f.WaitsOn = root, []*Finding{root}
				f.Facts = append(f.Facts, DuringOutage{o.root.Host.Name, down.End.QP.DeviceName, down.Port})
			}
		}
	}
}

func isOutage(f *Finding) bool { return f.Cause == rules.AsyncError && f.stall.Failure.OfPort() }

func outageOf(job *evidence.Job, f *Finding) outage {
	down, clock := f.stall.Failure, f.Host.Clock
	o := outage{model.Span{Start: clock.ToJob(down.Time), End: clock.ToJob(cmp.Or(down.Restored, f.Host.End))}, f, map[*model.QP]bool{}}
	for _, qp := range f.Host.QPs {
		if qp.Device == down.Device && (qp.Attr.Port == down.Port || qp.Attr.Port == 0) {
			o.qps[qp] = true
			if peer, traced := job.Peer(qp); traced {
				o.qps[peer.QP] = true
			}
		}
	}
	return o
}

// explains reports whether a finding is a loss on the port's connections that began while it was down.
func (o outage) explains(f *Finding) bool {
	near := o.Widen(linkSlack + merge.ErrorBetween(o.root.Host, f.Host))
	if isOutage(f) {
		// Both ends of a cable go down together.
		failure := f.stall.Failure
		return f.Host != o.root.Host && slices.ContainsFunc(failure.Affected, func(qp *model.QP) bool { return o.qps[qp] }) &&
			model.Instant(o.Start).Widen(linkSlack+merge.ErrorBetween(o.root.Host, f.Host)).Contains(f.Host.Clock.ToJob(failure.Time))
	}
	lostPackets := f.Cause == rules.Retransmit || f.Cause == rules.RetryExceeded || f.Cause == rules.CMRetry ||
		f.Cause == rules.Undetermined && f.stall.Wait == nil
	if !lostPackets || !o.qps[cmp.Or(f.QP, f.stall.QP)] || f.End() < o.Start {
		return false
	}
	began := f.Start
	if failure := f.stall.Failure; failure != nil && f.stall.Wait != nil {
		// The thread may have been waiting long before its QP began to retry.
		switch {
		case failure.Stuck != nil:
			began = f.Host.Clock.ToJob(failure.Stuck.Start)
		case failure.Episode != nil:
			began = f.Host.Clock.ToJob(failure.Episode.Start)
		default:
			began = max(began, o.Start)
		}
	}
	return near.Contains(began)
}

// DuringOutage is a port that was down when a finding's packets were lost.
type DuringOutage struct {
	Host   string `json:"host"`
	Device string `json:"device"`
	Port   int64  `json:"port"`
}

func (f DuringOutage) Tell(t *fact.Text) {
	t.Show("Port %d of %s on %s, which this connection uses, was down at the time.", f.Port, f.Device, f.Host)
	t.Advice = "This is a consequence: find out why that port went down."
}
