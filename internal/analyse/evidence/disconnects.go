package evidence

import (
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

const (
	// promptAnswer is how long a peer may take to tidy up before it answers a disconnect.
	promptAnswer = 100 * time.Millisecond
	// unheededAnswer is how long an id must stay unanswered if no thread is seen to wait. Many programs destroy it without waiting.
	unheededAnswer = time.Second
)

// disconnecting gives the time that a side waited for the answer to its own disconnect, or nil.
func disconnecting(own, other *Side, sleepers *waitList) *Phase {
	call, found := own.First(event.CMDisconnect, event.CMDisconnected)
	if !found || call.Step != event.CMDisconnect || own.Bystander != 0 {
		return nil
	}
	p := &Phase{Kind: Disconnecting, Stretch: own.From(call, event.CMDisconnected), Own: own, Other: other}
	p.Awaited = slices.ContainsFunc(sleepers.during(p.Span), func(w *Wait) bool { return w.TID == call.TID && w.Overlap(p.Span) >= p.Duration()/2 })
	if p.Duration() < promptAnswer || !p.Awaited && (p.Duration() < unheededAnswer || !p.Unanswered() && p.Last.Status == 0) {
		return nil
	}
	return reportable(p)
}
