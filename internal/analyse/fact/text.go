package fact

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/rdmatrace/rdmatrace/internal/analyse/evidence"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
)

// Words is a finding as people read it. It may hold text from the traced program, which a renderer must escape.
type Words struct {
	Summary  string
	Evidence []string
	// RuledOut and NotExcluded are about other causes.
	RuledOut, NotExcluded []string
	Advice                string
	// Story is in time order.
	Story []Moment
}

// Moment is one line of a finding's story.
type Moment struct {
	// Time is on the job's clock.
	Time  int64
	Host  *merge.Host
	Actor string
	Text  string
	// Since and Until bound the steps that it stands for. What a counter shows happened at some time since its last reading.
	Since, Until int64
}

// Text is the words of one stall while its facts tell them, in turn.
type Text struct {
	Words
	Stall *evidence.Stall
	// Title is the cause in a few words.
	Title string
	// NamesHosts is true in a job of several machines.
	NamesHosts bool

	risen map[*model.CounterStep]bool
}

// Say adds a sentence to the summary.
func (t *Text) Say(format string, args ...any) {
	t.Summary = strings.TrimSpace(t.Summary + " " + fmt.Sprintf(format, args...))
}

// Because ends the summary's last sentence with its reason.
func (t *Text) Because(format string, args ...any) {
	t.Summary = strings.TrimSuffix(t.Summary, ".") + ": " + fmt.Sprintf(format, args...) + "."
}

// Show adds a line of evidence.
func (t *Text) Show(format string, args ...any) {
	t.Evidence = append(t.Evidence, fmt.Sprintf(format, args...))
}

// LeaveOpen adds a possibility that is not excluded.
func (t *Text) LeaveOpen(format string, args ...any) {
	t.NotExcluded = append(t.NotExcluded, fmt.Sprintf(format, args...))
}

// At adds a moment, on a host's own clock, to the story.
func (t *Text) At(host *merge.Host, time int64, actor, format string, args ...any) {
	at := host.Clock.ToJob(time)
	t.Story = append(t.Story, Moment{at, host, actor, fmt.Sprintf(format, args...), at, at})
}

// Omit adds one moment for the steps that were not kept, if there are any. It reads like "QP 17: 32 more resends, over 2.25 s".
func (t *Text) Omit(host *merge.Host, omitted model.Omission, actor, whose string) {
	words := units.Count(omitted.Resends, "more resend")
	if omitted.Steps == 0 {
		return
	} else if omitted.Resends == 0 {
		words = units.Count(omitted.Steps, "more step")
	}
	if omitted.Duration() > 0 {
		words += ", over " + units.Duration(omitted.Duration())
	}
	start := host.Clock.ToJob(omitted.Start)
	t.Story = append(t.Story, Moment{start, host, actor, whose + ": " + words, start, host.Clock.ToJob(omitted.End)})
}

// Thread is the stalled thread's name.
func (t *Text) Thread() string { return cmp.Or(t.Stall.Comm, fmt.Sprintf("thread %d", t.Stall.TID)) }

// Waiter reads like "client (pid 408)", or "rank 2 (pid 408)".
func (t *Text) Waiter() string {
	return fmt.Sprintf("%s (%s)", t.called(t.Stall.Host.Name, t.Stall.PID, t.Thread()), PID(t.Stall.PID))
}

// PID reads like "pid 408", or "kernel" for a kernel client's.
func PID(pid int64) string {
	if pid == 0 {
		return model.KernelComm
	}
	return fmt.Sprint("pid ", pid)
}

// On reads like " on node7", or is empty if the job has one machine.
func (t *Text) On(host string) string {
	if t.NamesHosts {
		return " on " + host
	}
	return ""
}

// Owner reads like "server (pid 409)".
func (t *Text) Owner(q Queue) string {
	return fmt.Sprintf("%s (%s%s)", t.called(q.Host, q.PID, q.Comm), PID(q.PID), t.On(q.Host))
}

// End reads like "server (pid 409, QP 17)".
func (t *Text) End(q Queue) string {
	return fmt.Sprintf("%s (%s%s, QP %d)", t.called(q.Host, q.PID, q.Comm), PID(q.PID), t.On(q.Host), q.QPN)
}

// Peer names the other end of a QP: by its process if that was traced, and else by its address.
func (t *Text) Peer(p Peer) string {
	switch {
	case p.Traced != nil:
		return t.End(*p.Traced)
	case p.QPN == 0:
		return "the peer"
	}
	return fmt.Sprintf("the peer (%s)", p.Address())
}

// Undetermined says in the summary that the stall's cause is not known.
func (t *Text) Undetermined() {
	if t.Stall.Wait != nil || t.Stall.Poll != nil {
		t.Say("%s waited in %s, and the evidence does not say why.", t.Waiter(), t.Stall.Call)
	}
}
