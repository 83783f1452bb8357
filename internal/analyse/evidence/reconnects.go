package evidence

import (
	"cmp"
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

const (
	// shortestUse is how long a connection must last to be more than a try. A target may accept one, and refuse its first command.
	shortestUse = 500 * time.Millisecond
	// reactionTime is how long a client may take to close its connections after an error, or to connect again if it has work.
	reactionTime = time.Second
	// nvmeHost is a module that needs its connections even when idle. Its name is known where its controller could not be read.
	nvmeHost = "nvme_rdma"
)

// Reconnect is the time from a kernel client's loss of its connections to a peer until it had one again.
type Reconnect struct {
	model.Span
	Host *merge.Host
	// Lost are the connections that ended, the first first. Tries are those that it began meanwhile, and that did not last.
	Lost, Tries []*model.Connection
	// Restored are the connections that lasted, one for each of its queues. There are none if the recording ended first.
	Restored []*model.Connection
	// ByPeer is true if the other end disconnected first.
	ByPeer bool
}

func endOf(c *model.Connection) (model.ConnectionStep, bool) {
	return c.First(event.CMDisconnect, event.CMDisconnected)
}

// lasted is true too of a connection whose set-up is older than the recording.
func lasted(c *model.Connection) bool {
	end, ended := endOf(c)
	if established, seen := c.First(event.CMEstablished); seen {
		return !ended || end.Time-established.Time >= int64(shortestUse)
	}
	return ended && c.Steps[0] == end
}

// sameClient tells NVMe controllers apart where it can. The mounts of one server share their connections.
func sameClient(x, y *model.Connection) bool {
	named := func(c *model.Connection) bool { return c.QP.OfKernel() && c.QP.Client.Service == event.NVMeController }
	return x.Comm == y.Comm && x.Peer == y.Peer && (!named(x) || !named(y) || slices.Equal(x.QP.Client.Names, y.QP.Client.Names))
}

// Reconnects lists every loss of a kernel client's connections, whether or not it was meant.
func (j *Job) Reconnects() (all []*Reconnect) {
	for _, host := range j.Hosts {
		clients := filter(host.Connections, func(c *model.Connection) bool { return c.Kernel != 0 && c.Passive == 0 })
		lost := filter(clients, func(c *model.Connection) bool { _, ended := endOf(c); return ended && c.QP.OfKernel() && lasted(c) })
		slices.SortStableFunc(lost, func(x, y *model.Connection) int {
			first, _ := endOf(x)
			second, _ := endOf(y)
			return cmp.Compare(first.Time, second.Time)
		})
		var own []*Reconnect
		for _, c := range lost {
			end, _ := endOf(c)
			if i := slices.IndexFunc(own, func(r *Reconnect) bool { return r.Contains(end.Time) && sameClient(r.Lost[0], c) }); i >= 0 {
				own[i].Lost = append(own[i].Lost, c)
			} else {
				own = append(own, reconnectAfter(host, c, clients))
			}
		}
		all = append(all, own...)
	}
	return all
}

func reconnectAfter(host *merge.Host, lost *model.Connection, clients []*model.Connection) *Reconnect {
	end, _ := endOf(lost)
	r := &Reconnect{Span: model.Span{Start: end.Time, End: host.End}, Host: host, Lost: []*model.Connection{lost}, ByPeer: end.Step == event.CMDisconnected}
	for _, c := range clients {
		// A connection that is older than the recording is first seen at its end.
		if _, began := c.First(event.CMResolveAddress); !began || c.Created < r.Start || !sameClient(lost, c) {
			continue
		}
		if r.Restored != nil && c.Created > r.End+int64(reactionTime) {
			break
		}
		if established, _ := c.First(event.CMEstablished); lasted(c) {
			r.Restored, r.End = append(r.Restored, c), established.Time
		} else {
			r.Tries, r.Restored, r.End = slices.Concat(r.Tries, r.Restored, []*model.Connection{c}), nil, host.End
		}
	}
	return r
}

// Onset is when the fault that ended the connections must have been under way, or have just ended.
func (r *Reconnect) Onset() model.Span {
	return model.Span{Start: r.Start - int64(reactionTime), End: r.Start}
}

// Missed reports whether the client needed the connection. An NFS server closes idle ones, and nobody minds.
// It is false too at a target, whose older connections cannot be told from a client's.
func (r *Reconnect) Missed() bool {
	qp := r.Lost[0].QP
	return qp.Comm == nvmeHost || len(r.Tries) > 0 || qp.Client.Commands.Chief(r.Onset(), model.AwaitAnswers) != nil ||
		r.Restored != nil && r.Restored[0].Created-r.Start < int64(reactionTime)
}

// Stall is the time without a connection.
func (r *Reconnect) Stall(j *Job) *Stall {
	s := j.queueStall(merge.End{Host: r.Host, QP: r.Lost[0].QP}, r.Span)
	s.Dropped, s.Ongoing = r, r.Restored == nil
	return s
}
