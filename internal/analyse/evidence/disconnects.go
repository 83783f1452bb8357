package evidence

import (
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

const (
	// promptAnswer is how long a thread may sleep for an answer that has not come.
	promptAnswer = 100 * time.Millisecond
	// lateAnswer is how long a peer may tidy up before it answers, and how long an id must stay unanswered if no thread is seen to wait.
	lateAnswer = time.Second
)

// disconnecting gives the time that a side waited for the answer to its own disconnect, or nil.
func disconnecting(own, other *Side, sleepers *waitList) *Phase {
	call, found := own.First(event.CMDisconnect, event.CMDisconnected)
	if !found || call.Step != event.CMDisconnect || own.Bystander != 0 || own.Kernel != 0 {
		return nil
	}
	p := &Phase{Kind: Disconnecting, Stretch: own.From(call, event.CMDisconnected), Own: own, Other: other}
	p.Awaited = slices.ContainsFunc(sleepers.during(p.Span), func(w *Wait) bool { return w.TID == call.TID && w.Overlap(p.Span) >= p.Duration()/2 })
	process := own.Host.Processes[call.PID]
	// Many programs destroy the id without waiting.
	unheeded := !p.Awaited && p.Last.Step == event.CMClosed && (process == nil || process.Exited == 0 || process.Exited > p.End)
	answered := p.Last.Step == event.CMDisconnected && p.Last.Status == 0
	if p.Duration() < promptAnswer || unheeded || answered && !p.Awaited || (answered || !p.Awaited) && p.Duration() < lateAnswer {
		return nil
	}
	return reportable(p)
}
