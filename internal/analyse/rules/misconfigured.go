package rules

import (
	"fmt"

	"github.com/rdmatrace/rdmatrace/internal/analyse/evidence"
	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/internal/schema/facts"
)

// Misconfigured is a QP whose settings cannot carry its work.
const Misconfigured Cause = "misconfigured"

var misconfigured = Rule{
	Cause: Misconfigured, Title: "a setting cannot carry the work", Class: Fault, OnTheWire: true,
	Needs: []model.Signal{model.ControlVerbs},
	Judge: judgeSettings, Remark: remarkOnSettings,
}

// judgeSettings takes only work that never got through: a setting does not mend itself.
func judgeSettings(s *evidence.Stall) []Claim {
	if s.Failure != nil {
		return nil
	}
	claim := Claim{Share: s.Cost, Decisive: true, Explains: []Cause{Retransmit}}
	if key := s.WrongKey; key != nil {
		claim.Culprit, claim.Explains = key.Sender.Host, nil
		claim.add(QKeyMismatch{fact.QueueOf(key.Sender), fact.QueueOf(key.Receiver), key.QKey, key.Receiver.QP.Limits.QKey, key}, otherAddressee)
		return []Claim{claim}
	}
	sender, sends := merge.End{}, (*event.SendQueue)(nil)
	var shown Facts
	if stuck := s.Stuck; stuck != nil && stuck.Sends.After == 0 {
		sender, sends, shown = stuck.Sender, &stuck.Sends.Is, Facts{noProgress(stuck)}
	}
	for _, retry := range s.Retries(evidence.Lost) {
		switch endless := retry.Episode != nil && retry.Episode.Ongoing; {
		case endless && sender.QP == nil:
			sender, sends, shown = retry.End, sendsAt(retry.End.QP, retry.Episode.Middle()), Facts{retried(s.Host, retry.Episode)}
			claim.Retry = retry
		case retry.End == sender:
			claim.Retry, shown = retry, append(shown, countersRose(sender, retry.Steps...)...)
		}
	}
	if sender.QP == nil {
		return nil
	}
	setting, direct := unfitSetting(s, sender, sends)
	if setting == nil {
		return nil
	}
	claim.QP, claim.Culprit, claim.Direct, claim.Since = sender.QP, sender.Host, direct, sender.QP.Created
	claim.add(NeverGotThrough{fact.QueueOf(sender), fact.PeerOf(s.Job.Job, sender.QP)}, setting)
	_, isMTU := setting.(MTUAboveLink)
	if claim.add(shown...); isMTU && !direct {
		claim.add(lostOtherwise)
	}
	return []Claim{claim}
}

var (
	otherAddressee = notExcluded("other-addressee", "that the datagram was for a QP with the same number on a host that was not traced")
	lostOtherwise  = notExcluded("lost-otherwise", "that the request was short enough, and was lost for another reason")
)

// sendsAt gives what a send queue held while it stood still at a time, or nil.
func sendsAt(qp *model.QP, time int64) *event.SendQueue {
	if state := qp.Sends.At(time); state != nil && model.HasWork(&state.Is) {
		return &state.Is
	}
	return nil
}

func needsReadDepth(request event.Request) bool {
	return request == event.RequestRead || request == event.RequestAtomic
}

// unfitSetting finds what keeps a sender's oldest request from getting through. sends is nil if that was not read.
func unfitSetting(s *evidence.Stall, sender merge.End, sends *event.SendQueue) (setting fact.Fact, direct bool) {
	qp := sender.QP
	if qp.Limits.Mask&event.AttrReadDepth != 0 && qp.Limits.ReadDepth == 0 && qp.Driver.NeedsReadDepth && sends != nil && needsReadDepth(sends.Oldest) {
		return NoReadDepth{fact.QueueOf(sender), false}, true
	}
	if gid := unroutableGIDOf(s.Job, sender, qp.Attr.GIDIndex); gid != nil && gid.OtherSubnet && !new(Claim).explainSilence(s.Job, sender, s.Span) {
		return *gid, false
	}
	ends := []merge.End{sender}
	if peer, traced := s.Job.Peer(qp); traced {
		ends = append(ends, peer)
	}
	for _, end := range ends {
		port, steady := narrowestPort(end)
		if port == nil || !qp.Has(event.AttrMTU) || qp.Attr.MTU <= port.MTU {
			continue
		}
		f := MTUAboveLink{MTU: qp.Attr.MTU, LinkMTU: port.MTU, Host: end.Host.Name, Device: end.QP.DeviceName, Interface: port.Interface, InterfaceMTU: port.InterfaceMTU}
		// The size that was read is that of the messages alone.
		if sends != nil && sends.Oldest == event.RequestSend && sends.Bytes > 0 {
			f.Bytes = sends.Bytes
		}
		if f.Bytes > 0 && f.Bytes <= port.MTU || new(Claim).explainSilence(s.Job, sender, s.Span) {
			return nil, false
		}
		return f, steady && f.Bytes > 0 && sends.Messages == 1
	}
	return nil, false
}

// narrowestPort gives a RoCE port when its MTU was lowest, or nil. It is steady unless that changed during the recording.
func narrowestPort(end merge.End) (port *facts.Port, steady bool) {
	first, last := end.Host.PortFacts(end.QP)
	switch {
	case first == nil || first.MTU == 0:
		return nil, false
	case last == nil || last.MTU == 0 || last.MTU == first.MTU:
		return first, true
	case last.MTU < first.MTU:
		return last, false
	}
	return first, false
}

// remarkOnSettings names the setting behind a failure.
func remarkOnSettings(s *evidence.Stall) Facts {
	if refused := s.FailedVerb; refused != nil && refused.QP != nil && refused.Asked.State == event.StateRTR && reasonFor(s.Host, refused.FailedVerb) == noNeighbour {
		return doubtGID(s, merge.End{Host: s.Host, QP: refused.QP}, refused.Asked.GIDIndex)
	}
	f := s.Failure
	if f == nil || !f.OfRequest() || f.Suspects != nil {
		return nil
	}
	sends := sendsAt(f.End.QP, s.Middle())
	peer, traced := s.Job.Peer(f.End.QP)
	switch {
	case f.Status == event.StatusRetryExceeded && f.LastRefusal == nil && (f.Episode == nil || !f.Episode.RNR),
		f.End.QP.Driver.FailsOversizedPackets && (f.Status == 0 || f.Status == event.StatusLocalQPOperation):
		if setting, _ := unfitSetting(s, f.End, sends); setting != nil {
			return Facts{setting}
		}
		if worked := everWorked(f); (worked == nil || !*worked) && !new(Claim).explainSilence(s.Job, f.End, s.Span) {
			return doubtGID(s, f.End, f.End.QP.Attr.GIDIndex)
		}
	case !traced || f.Status != event.StatusRemoteInvalid && f.Status != event.StatusRemoteAccess:
	case f.Entry != nil && f.Entry.Request != event.RequestUnknown && !needsReadDepth(f.Entry.Request):
	case peer.QP.Limits.Mask&event.AttrResponderDepth != 0 && peer.QP.Limits.ResponderDepth == 0:
		return Facts{NoReadDepth{fact.QueueOf(peer), true}}
	}
	return nil
}

func doubtGID(s *evidence.Stall, end merge.End, index int64) Facts {
	if gid := unroutableGIDOf(s.Job, end, index); gid != nil {
		return Facts{*gid}
	}
	return nil
}

// NeverGotThrough is work that a setting holds up for good.
type NeverGotThrough struct {
	Sender   Queue     `json:"sender"`
	Receiver fact.Peer `json:"receiver"`
}

func (f NeverGotThrough) Tell(t *fact.Text) {
	t.Say("What %s posted on %v to %s never got through.", t.Owner(f.Sender), f.Sender, t.Peer(f.Receiver))
}

// MTUAboveLink is a path MTU that the port of either end cannot carry. Sizes are in bytes.
type MTUAboveLink struct {
	MTU          int64  `json:"mtu"`
	LinkMTU      int64  `json:"link_mtu"`
	Host         string `json:"host"`
	Device       string `json:"device"`
	Interface    string `json:"interface"`
	InterfaceMTU int64  `json:"interface_mtu"`
	// Bytes is the size of the messages that were held up, where that was read.
	Bytes int64 `json:"bytes,omitempty"`
}

func (f MTUAboveLink) Tell(t *fact.Text) {
	t.Say("Its path MTU is %d, and %s%s carries only %d.", f.MTU, f.Device, t.On(f.Host), f.LinkMTU)
	t.Show("%s has an MTU of %d, so short messages get through and long ones never do.", f.Interface, f.InterfaceMTU)
	if f.Bytes > 0 {
		t.Show("What was held up had %s.", units.Bytes(f.Bytes))
	}
	t.Advice = sentence(f.Remedy())
}

func (f MTUAboveLink) Saw() string {
	return fmt.Sprintf("its path MTU is %d, and %s carries only %d with its MTU of %d", f.MTU, f.Interface, f.LinkMTU, f.InterfaceMTU)
}

func (f MTUAboveLink) Remedy() string {
	return "set path_mtu to the lower of the two ports' active_mtu, or raise the MTU of both interfaces and of every switch between them"
}

// NoReadDepth is a QP that allows no RDMA read or atomic operation.
type NoReadDepth struct {
	QP Queue `json:"qp"`
	// Responder is true of max_dest_rd_atomic, and false of max_rd_atomic.
	Responder bool `json:"responder"`
}

func (f NoReadDepth) Tell(t *fact.Text) {
	if f.Responder {
		t.Say("max_dest_rd_atomic is 0 at %s, which therefore refuses every RDMA read and atomic operation.", t.End(f.QP))
	} else {
		t.Say("Its max_rd_atomic is 0, so an RDMA read or atomic operation is never sent, and nothing behind it is.")
	}
	t.Advice = "Set max_rd_atomic at the reader and max_dest_rd_atomic at its peer to 1 or more. " +
		"Under rdma_cm those are initiator_depth and responder_resources."
}

// QKeyMismatch is a datagram with another Q_Key than its receiver's.
type QKeyMismatch struct {
	Sender   Queue `json:"sender"`
	Receiver Queue `json:"receiver"`
	Sent     int64 `json:"qkey"`
	Expected int64 `json:"receiver_qkey"`

	key *evidence.WrongKey
}

func (f QKeyMismatch) Tell(t *fact.Text) {
	t.Say("%s waited in vain: %s sent a datagram with Q_Key %#x to %s, whose Q_Key is %#x.", t.Waiter(), t.End(f.Sender), f.Sent, t.End(f.Receiver), f.Expected)
	t.Show("Such a send completes, and the receiver drops it in silence.")
	t.At(f.key.Sender.Host, f.key.Time, f.Sender.Device, "QP %d sends with Q_Key %#x", f.Sender.QPN, f.Sent)
	t.Advice = "Give remote_qkey the value that the receiver's QP got with IBV_QP_QKEY. 'ibv_devinfo -v' counts the drops as qkey_viol_cntr."
}
