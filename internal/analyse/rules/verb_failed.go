package rules

import (
	"fmt"
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/evidence"
	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/internal/schema/facts"
)

// VerbFailed is a control verb that failed, where a stall or the program's end followed.
const VerbFailed Cause = "verb-failed"

var verbFailed = Rule{
	Cause: VerbFailed, Title: "control verb failed", Class: Failure,
	Needs: []model.Signal{model.ControlVerbs},
	Judge: judgeFailedVerb, Remark: remarkOnFailedVerb,
}

func judgeFailedVerb(s *evidence.Stall) []Claim {
	claim := Claim{Decisive: true, Culprit: s.Host}
	switch f, parent := s.FailedVerb, s.ForkedFrom(); {
	case f != nil:
		sequel := AfterFailure{f.Sequel, f.Process.Status, f.Process.Signal, f}
		if f.Sequel != evidence.Ended {
			sequel.Status, sequel.Signal = 0, 0
		}
		// These are the errnos that a library expects when it asks whether a feature is there.
		mayBeAProbe := f.Errno == event.ENOTSUP || f.Errno == event.EPROTONOSUPPORT || f.Errno == event.EBADF
		claim.Direct = f.Sequel == evidence.Retried || f.Sequel == evidence.Ended && !mayBeAProbe
		if claim.add(verbRefused(s.Host, f.FailedVerb), sequel); !claim.Direct {
			claim.add(failedOnPurpose)
		}
	case parent != nil && s.Failure == nil:
		claim.Explains = []Cause{MissedWakeup, UnreadEvent}
		claim.add(UsedAfterFork{Party{s.Host.Name, parent.PID, parent.Comm}, parent.Exited})
	default:
		return nil
	}
	return []Claim{claim}
}

// remarkOnFailedVerb says why a peer whose QP gave no answer had not got it ready.
func remarkOnFailedVerb(s *evidence.Stall) Facts {
	if s.QP == nil || s.Failure == nil && s.Retry == nil && s.Stuck == nil {
		return nil
	}
	peer, _ := s.Job.Counterparts(merge.End{Host: s.Host, QP: s.QP}, s.End)
	if peer.QP == nil {
		return nil
	}
	if f := evidence.StandingFailure(peer.Host.Processes[peer.QP.PID], evidence.OnClockOf(peer.Host, s.Host, s.Span).End); f != nil && f.QP == peer.QP {
		return Facts{verbRefused(peer.Host, f)}
	}
	return nil
}

var failedOnPurpose = notExcluded("failed-on-purpose", "that the call was only a library's probe, and what followed had another reason")

// VerbRefused is a control verb that the kernel refused.
type VerbRefused struct {
	Caller Party  `json:"caller"`
	Verb   string `json:"verb"`
	Errno  int64  `json:"errno"`
	// Reason is the likeliest for that errno from that verb.
	Reason fact.Phrase `json:"reason"`
	Tries  int64       `json:"tries"`
	Bytes  int64       `json:"bytes,omitempty"`
	QPN    int64       `json:"qpn,omitempty"`
	// Limit is RLIMIT_MEMLOCK and Pinned what was pinned already, in bytes, where a registration was over that.
	Limit  int64 `json:"memlock_limit,omitempty"`
	Pinned int64 `json:"pinned,omitempty"`

	host   *merge.Host
	failed *model.FailedVerb
}

// refusal is a reason, with its remedy.
type refusal struct {
	fact.Phrase
	advice string
}

var (
	overMemlock = refusal{fact.NewPhrase("memlock", "the limit on locked memory"),
		"Raise the limit where the process is started: 'ulimit -l unlimited', LimitMEMLOCK=infinity in a systemd unit, " +
			"or --ulimit memlock=-1 for a container. A batch system's daemon passes its own limit on."}
	badAddress = refusal{fact.NewPhrase("bad-address", "memory that is not mapped, or not writable"),
		"Check the address, the length and the access flags. A GPU's memory needs a peer-memory module, or ibv_reg_dmabuf_mr."}
	emptyGID = refusal{fact.NewPhrase("empty-gid", "a GID index that holds no address"),
		"Look the index up at each connection (ibv_query_gid_table): it changes when an address or a link goes and comes back."}
	noNeighbour = refusal{fact.NewPhrase("no-neighbour", "a peer whose MAC address could not be found"),
		"Check the GID index, the route to the peer's address, and that ARP or neighbour discovery gets through."}
	badTransition = refusal{fact.NewPhrase("bad-attributes", "attributes that do not fit this change of state, or this port"),
		"Check the QP's present state, the attribute mask, and the port, GID index, MTU and read depths against the device's."}
	badSizes = refusal{fact.NewPhrase("bad-sizes", "a size or a flag that the device does not allow"),
		"Compare the depths, scatter lists and inline size with the limits that 'ibv_devinfo -v' shows."}
	exhausted = refusal{fact.NewPhrase("exhausted", "a lack of memory, of locked memory or of the device's objects"),
		"Check 'ulimit -l', which queues count against too, and look for a leak with 'rdma resource show'."}
	otherCredentials = refusal{fact.NewPhrase("other-credentials", "a fork or a change of user since the device or channel was opened"), forkAdvice}
	portTaken        = refusal{fact.NewPhrase("port-taken", "another listener on that port"), "Find its owner with 'rdma resource show cm_id'."}
	notRDMAAddress   = refusal{fact.NewPhrase("not-rdma-address", "an address that no RDMA device has"),
		"Bind to the address of an interface that 'rdma link' lists."}
	unsupported   = refusal{fact.NewPhrase("unsupported", "a feature that this device or kernel lacks"), "Turn that feature off, or use a device that has it."}
	reasonUnknown = refusal{fact.NewPhrase("unknown", ""), "Check the call's arguments, and read the kernel's log for the driver's reason."}
)

const forkAdvice = "Fork or change user first, and open the device afterwards, in the process that will use it."

func reasonFor(host *merge.Host, f *model.FailedVerb) refusal {
	routes := f.Verb == event.VerbModifyQP || f.Verb == event.VerbCreateAH
	creates := f.Verb == event.VerbCreateCQ || f.Verb == event.VerbCreateQP || f.Verb == event.VerbCreateSRQ
	switch errno := f.Errno; {
	case f.Limit != nil && (errno == event.ENOMEM && f.Limit.Pinned+f.Size > f.Limit.Limit || errno == event.EPERM && f.Limit.Limit == 0):
		return overMemlock
	case errno == event.EFAULT && f.Verb == event.VerbRegMR:
		return badAddress
	case routes && errno == event.ENODATA, errno == event.EINVAL && lacksGID(host, f):
		return emptyGID
	case routes && (errno == event.ETIMEDOUT || errno == event.ENETUNREACH || errno == event.EHOSTUNREACH):
		return noNeighbour
	case errno == event.EINVAL && f.Verb == event.VerbModifyQP:
		return badTransition
	case errno == event.EINVAL && creates:
		return badSizes
	case errno == event.ENOMEM:
		return exhausted
	case errno == event.EACCES && (f.Verb >= event.VerbCreateID || f.Verb == event.VerbGetCMEvent) && f.Verb != event.VerbBindAddress:
		return otherCredentials
	case errno == event.EADDRINUSE:
		return portTaken
	case f.Verb == event.VerbBindAddress && (errno == event.ENODEV || errno == event.EADDRNOTAVAIL):
		return notRDMAAddress
	case errno == event.ENOTSUP || errno == event.EPROTONOSUPPORT:
		return unsupported
	}
	return reasonUnknown
}

// lacksGID reports whether a QP was to use an index that was empty at the start of the recording or at its end.
func lacksGID(host *merge.Host, f *model.FailedVerb) bool {
	if f.QP == nil || f.QP.DestGID == "" || f.Asked.State != event.StateRTR {
		return false
	}
	first, last := host.PortFacts(f.QP)
	return slices.ContainsFunc([]*facts.Port{first, last}, func(port *facts.Port) bool {
		return port != nil && !slices.ContainsFunc(port.GIDs, func(gid facts.GID) bool { return gid.Index == f.Asked.GIDIndex })
	})
}

func verbRefused(host *merge.Host, f *model.FailedVerb) VerbRefused {
	known := VerbRefused{
		Caller: Party{host.Name, f.PID, f.Comm}, Verb: f.Verb.String(), Errno: f.Errno, Reason: reasonFor(host, f).Phrase, Tries: f.Tries, host: host, failed: f,
	}
	if f.Verb == event.VerbModifyQP {
		known.QPN = f.Size
	} else {
		known.Bytes = f.Size
	}
	if known.Reason == overMemlock.Phrase {
		known.Limit, known.Pinned = f.Limit.Limit, f.Limit.Pinned
	}
	return known
}

func (f VerbRefused) Tell(t *fact.Text) {
	call := f.Verb + verbObject(f.Bytes, f.QPN)
	if f.failed.QP != nil {
		call += fmt.Sprintf(" to %v", f.failed.Asked.State)
	}
	t.Say("%s failed in %s with %s.", call, f.Caller.name(t), event.ErrnoName(f.Errno))
	if f.Reason != reasonUnknown.Phrase {
		t.Say("The likely reason is %s.", f.Reason)
	}
	t.Show("The kernel refused the call %s, with errno %d.", howOften(int(f.Tries)), f.Errno)
	switch {
	case f.Reason == overMemlock.Phrase:
		t.Show("The process may lock %s (RLIMIT_MEMLOCK), and had pinned %s already.", units.Bytes(f.Limit), units.Bytes(f.Pinned))
	case f.Reason == emptyGID.Phrase && f.failed.QP != nil:
		t.Show("It named GID index %d of %s.", f.failed.Asked.GIDIndex, f.failed.QP.DeviceName)
	}
	t.At(f.host, f.failed.Start, f.Caller.Comm, "%s fails", f.Verb)
	t.Advice = reasonFor(f.host, f.failed).advice
}

// AfterFailure is what followed a failed verb. Status and Signal are how the process ended, if that did.
type AfterFailure struct {
	Sequel evidence.Sequel `json:"sequel"`
	Status int64           `json:"status,omitempty"`
	Signal int64           `json:"signal,omitempty"`

	failed *evidence.FailedVerb
}

func (f AfterFailure) Tell(t *fact.Text) {
	switch f.Sequel {
	case evidence.Retried:
		t.Say("The thread went on trying for %s.", units.Duration(t.Stall.Duration()))
		t.At(t.Stall.Host, f.failed.End, t.Thread(), "%s fails again", f.failed.Verb)
	case evidence.Ended:
		ending := fmt.Sprintf("exited with status %d", f.Status)
		if f.Signal != 0 {
			ending = fmt.Sprintf("died of signal %d", f.Signal)
		}
		t.Say("The process then %s.", ending)
		t.Show("It ended %s later, and had made nothing and completed nothing since.", units.Duration(time.Duration(f.failed.Process.Exited-f.failed.End)))
		t.At(t.Stall.Host, f.failed.Process.Exited, t.Thread(), "ends")
	case evidence.Silence:
		t.Say("The process got no more work done, and one of its connections was left waiting.")
	}
}

// UsedAfterFork is a use of queues that another process made.
type UsedAfterFork struct {
	Maker Party `json:"maker"`

	exited int64
}

func (f UsedAfterFork) Tell(t *fact.Text) {
	if t.Stall.Wait == nil {
		t.Say("Work was posted to a QP of %s after that had exited, and was never sent: the device is being used after a fork.", f.Maker.name(t))
	} else {
		t.Say("%s waited in %s on queues that %s had made: the device is being used after a fork.", t.Waiter(), t.Stall.Call, f.Maker.name(t))
	}
	t.Show("A child cannot post to them. The kernel refuses its writes to the device (EACCES), and an adapter goes on reading the parent's pages.")
	t.LeaveOpen("that the two processes share those queues' memory on purpose, and the wait has another reason")
	if f.exited != 0 {
		t.At(t.Stall.Host, f.exited, f.Maker.Comm, "exits")
	}
	t.Advice = forkAdvice
}
