package evidence

import (
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// WrongKey is a datagram whose Q_Key is not that of the traced QP with the number that it was sent to.
type WrongKey struct {
	model.Datagram
	Sender, Receiver merge.End
}

func (j *Job) gatherWrongKeys() {
	for _, host := range j.Hosts {
		for _, qp := range host.QPs {
			for _, sent := range qp.Datagrams {
				sender := merge.End{Host: host, QP: qp}
				if receiver, refused := j.refuserOf(sender, sent); refused {
					j.blameKey(&WrongKey{sent, sender, receiver})
				}
			}
		}
	}
}

// refuserOf finds a QP that would drop a datagram, where none would take it. The address that it went to is not recorded.
func (j *Job) refuserOf(sender merge.End, sent model.Datagram) (refuser merge.End, found bool) {
	j.indexQPs()
	for _, end := range j.byNumber[sent.DestQPN] {
		qp := end.QP
		switch {
		case qp == sender.QP || !qp.Datagram() || !qp.AliveDuring(OnClockOf(end.Host, sender.Host, model.Instant(sent.Time))):
		case qp.Limits.Mask&event.AttrQKey == 0 || qp.Limits.QKey == sent.QKey:
			return refuser, false
		default:
			refuser, found = end, true
		}
	}
	return refuser, found
}

// blameKey gives the datagram to the receiver's wait, or else to the sender's wait for a reply.
func (j *Job) blameKey(key *WrongKey) {
	for _, end := range []merge.End{key.Receiver, key.Sender} {
		if s := j.leftWaiting(end, OnClockOf(end.Host, key.Sender.Host, model.Instant(key.Time)).End); s != nil {
			s.WrongKey = key
		}
	}
}

// UnmappedBy finds a registered buffer that the stall's process had replaced by its end, or nil.
func (s *Stall) UnmappedBy() *model.Unmapped {
	if process := s.Host.Processes[s.PID]; process != nil {
		for i, region := range process.Unmapped {
			if region.Replaced != 0 && region.Time <= s.End {
				return &process.Unmapped[i]
			}
		}
	}
	return nil
}
