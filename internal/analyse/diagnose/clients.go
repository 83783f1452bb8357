package diagnose

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/evidence"
	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/analyse/rules"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// This file joins what befell a kernel client's QPs to the commands that it held up, and to the reconnect that followed.

// followClients adds the findings that no fault of a queue accounts for.
func followClients(job *evidence.Job, findings []*Finding) []*Finding {
	faultsOn := map[*model.QP][]*Finding{}
	for _, f := range findings {
		for _, qp := range f.heldQPs() {
			faultsOn[qp] = append(faultsOn[qp], f)
		}
	}
	for _, s := range job.Unanswered() {
		if f := judgeCommands(s, faultsOn); f != nil {
			findings = append(findings, f)
		}
	}
	for _, r := range job.Reconnects() {
		findings = tellReconnect(job, r, findings)
	}
	for _, f := range findings {
		if _, named := factOf[Storage](f); !named {
			f.nameStorage(job)
		}
	}
	return findings
}

// heldQPs lists the QPs whose work a fault holds up.
func (f *Finding) heldQPs() []*model.QP {
	switch s := f.stall; {
	case !f.holdsUp() || s.Phase != nil || s.Unplaced():
		return nil
	case s.Starved != nil:
		return s.Starved.CQ.QPs
	case s.Failure != nil && s.Failure.Affected != nil:
		return s.Failure.Affected
	case f.QP == nil && s.Retry != nil:
		return s.Retry.Suspects
	}
	return []*model.QP{f.QP}
}

// judgeCommands gives nil if faults of the commands' own QP account for their wait.
func judgeCommands(s *evidence.Stall, faultsOn map[*model.QP][]*Finding) *Finding {
	span := model.Span{Start: s.Host.Clock.ToJob(s.Start), End: s.Host.Clock.ToJob(s.End)}
	during := func(qp *model.QP) (found []*Finding, spans []model.Span) {
		for _, f := range faultsOn[qp] {
			if span.Overlap(f.span()) > 0 {
				found, spans = append(found, f), append(spans, f.span())
			}
		}
		return found, spans
	}
	peer, _ := s.Job.Peer(s.QP)
	own, ownSpans := during(s.QP)
	var theirs []*Finding
	var theirSpans []model.Span
	if peer.QP != nil {
		theirs, theirSpans = during(peer.QP)
	}
	held := storageOf(merge.End{Host: s.Host, QP: s.QP}, s.Commands)
	if 2*span.CoveredBy(slices.Concat(ownSpans, theirSpans)) < span.Duration() {
		f := hear(s).decide()
		if f != nil {
			f.Facts = append(f.Facts, held)
		}
		return f
	}
	for _, f := range slices.Concat(own, theirs) {
		f.addStorage(held)
	}
	if span.CoveredBy(ownSpans) >= span.CoveredBy(theirSpans) {
		return nil
	}
	origin := slices.MaxFunc(theirs, func(x, y *Finding) int { return cmp.Compare(span.Overlap(x.span()), span.Overlap(y.span())) })
	f := newFinding(s, bid{Rule: rules.Named(rules.PeerLate)}, Likely)
	f.Facts, f.CausedBy, f.WaitsOn = []fact.Fact{rules.CommandsWaitedIn(s), held}, origin, []*Finding{origin}
	pointAtRoot(f)
	return f
}

// tellReconnect makes the first cause the root of all that befell the connections. If there is none, the peer's disconnect is.
func tellReconnect(job *evidence.Job, r *evidence.Reconnect, findings []*Finding) []*Finding {
	if !r.Missed() && r.Restored == nil {
		return findings
	}
	members := membersOf(job, r, findings)
	onset := model.Span{Start: r.Host.Clock.ToJob(r.Onset().Start), End: r.Host.Clock.ToJob(r.Start)}
	first := func(fits func(*Finding) bool) *Finding {
		if i := slices.IndexFunc(members, fits); i >= 0 {
			return members[i]
		}
		return nil
	}
	before := func(f *Finding) bool {
		return f.stall.Phase == nil && f.span().Touches(onset.Widen(merge.ErrorBetween(r.Host, f.Host)))
	}
	root := first(func(f *Finding) bool { return before(f) && f.holdsUp() })
	switch {
	case root != nil:
	case r.ByPeer && r.Missed():
		root = hear(r.Stall(job)).decide()
		findings = append(findings, root)
	case len(r.Tries) > 0 || r.Restored != nil:
		// A command that timed out, or else a reset that was asked for and then went wrong.
		root = cmp.Or(first(func(f *Finding) bool { return before(f) && f.stall.Commands != nil && f.stall.Commands.After == 0 }),
			first(func(f *Finding) bool { return f.Cause.IsFailure() }))
	}
	if root == nil {
		return findings
	}
	for root.CausedBy != nil {
		root = root.CausedBy
	}
	lost := merge.End{Host: r.Host, QP: r.Lost[0].QP}
	root.Facts = append(root.Facts, Reconnected{fact.QueueOf(lost), r.Lost[0].Peer.String(), r.Duration(), len(r.Tries), r.Restored != nil, r})
	root.addStorage(storageOf(lost, nil))
	for _, f := range members {
		if f != root && f.CausedBy == nil {
			f.CausedBy, f.WaitsOn = root, []*Finding{root}
			pointAtRoot(f)
		}
	}
	for _, f := range findings {
		for f.CausedBy != nil && f.CausedBy.CausedBy == root {
			f.CausedBy = root
		}
	}
	return findings
}

// membersOf lists, earliest first, the findings at either end of a reconnect's connections, from its onset to its end.
func membersOf(job *evidence.Job, r *evidence.Reconnect, findings []*Finding) (members []*Finding) {
	connections, qps := slices.Concat(r.Lost, r.Tries, r.Restored), map[*model.QP]bool{}
	for _, c := range connections {
		if peer, _ := job.Peer(c.QP); c.QP != nil {
			qps[c.QP], qps[cmp.Or(peer.QP, c.QP)] = true, true
		}
	}
	span := model.Span{Start: r.Host.Clock.ToJob(r.Onset().Start), End: r.Host.Clock.ToJob(r.End)}
	for _, f := range findings {
		concerned := qps[f.QP] || slices.Contains(connections, f.Connection) || slices.ContainsFunc(f.heldQPs(), func(qp *model.QP) bool { return qps[qp] })
		if concerned && f.span().Touches(span.Widen(merge.ErrorBetween(r.Host, f.Host))) {
			members = append(members, f)
		}
	}
	slices.SortStableFunc(members, func(x, y *Finding) int { return cmp.Compare(x.Start, y.Start) })
	return members
}

// Reconnected is a kernel client that lost its connections.
type Reconnected struct {
	QP   fact.Queue `json:"qp"`
	Peer string     `json:"peer"`
	// Duration is how long it had none, and FailedTries how often it tried in vain.
	Duration    time.Duration `json:"duration_ns"`
	FailedTries int           `json:"failed_tries"`
	Restored    bool          `json:"restored"`

	reconnect *evidence.Reconnect
}

func (f Reconnected) Tell(t *fact.Text) {
	r, tries := f.reconnect, ""
	if f.FailedTries > 0 {
		tries = ", and " + units.Count(f.FailedTries, "failed attempt")
	}
	if t.Stall.Dropped == nil {
		t.Say("%s then lost its connection to %s.", t.Owner(f.QP), f.Peer)
	}
	if t.At(r.Host, r.Start, f.QP.Comm, "loses its connection to %s", f.Peer); f.Restored {
		t.Say("It connected again after %s%s.", units.Duration(f.Duration), tries)
		t.At(r.Host, r.End, f.QP.Comm, "is connected again")
	} else {
		t.Say("It had none when the recording ended, after %s%s.", units.Duration(f.Duration), tries)
	}
}

// Storage is what a QP carries: a controller and its disks, or mounts.
type Storage struct {
	Host       string   `json:"host"`
	Controller string   `json:"controller,omitempty"`
	Disks      []string `json:"disks,omitempty"`
	Mounts     []string `json:"mounts,omitempty"`
	// Waited is true if its commands were seen to wait.
	Waited bool `json:"waited"`
}

// storageOf takes the commands that waited, or nil.
func storageOf(end merge.End, commands *model.State[model.Commands]) Storage {
	s, client := Storage{Host: end.Host.Name, Waited: commands != nil}, end.QP.Client
	if client.Service == event.NFSMounts {
		s.Mounts = client.Names
	} else if len(client.Names) > 0 {
		s.Controller = client.Names[0]
	}
	if commands != nil {
		s.Disks = commands.Is.Disks
	}
	return s
}

// addStorage keeps one fact for each controller or set of mounts.
func (f *Finding) addStorage(s Storage) {
	for i, known := range f.Facts {
		if old, is := known.(Storage); is && old.Host == s.Host && old.Controller == s.Controller && slices.Equal(old.Mounts, s.Mounts) {
			old.Disks, old.Waited = slices.Compact(slices.Sorted(slices.Values(slices.Concat(old.Disks, s.Disks)))), old.Waited || s.Waited
			f.Facts[i] = old
			return
		}
	}
	if s.Controller != "" || len(s.Mounts) > 0 {
		f.Facts = append(f.Facts, s)
	}
}

// nameStorage is for a finding in which no command was seen to wait. Its QP may be the client's or the target's.
func (f *Finding) nameStorage(job *evidence.Job) {
	peer, _ := job.Peer(f.QP)
	for _, end := range []merge.End{{Host: f.Host, QP: f.QP}, peer} {
		if end.QP.OfKernel() {
			f.addStorage(storageOf(end, nil))
		}
	}
}

func (f Storage) Tell(t *fact.Text) {
	var what string
	switch {
	case len(f.Disks) > 0:
		what = strings.Join(f.Disks, " and ") + " of controller " + f.Controller
	case f.Controller != "":
		what = "controller " + f.Controller
	case len(f.Mounts) == 1:
		what = "the mount " + f.Mounts[0]
	case len(f.Mounts) > 1:
		what = "one or more of the mounts " + strings.Join(f.Mounts, ", ")
	default:
		return
	}
	if f.Waited {
		t.Say("This held up %s%s.", what, t.On(f.Host))
	} else {
		t.Say("The connection serves %s%s.", what, t.On(f.Host))
	}
}
