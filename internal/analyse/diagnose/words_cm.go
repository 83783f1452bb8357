package diagnose

import (
	"cmp"
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/analyse/evidence"
	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// cmWords says what a step is. The program takes those in cmCalls, and the kernel the rest.
var cmWords = map[event.CMStep]string{
	event.CMResolveAddress:  "calls rdma_resolve_addr",
	event.CMAddressResolved: "address resolved",
	event.CMResolveRoute:    "calls rdma_resolve_route",
	event.CMRouteResolved:   "route resolved",
	event.CMConnect:         "calls rdma_connect",
	event.CMRequestSent:     "sends the request",
	event.CMRequestArrived:  "request arrives",
	event.CMRequestQueued:   "request queued for the listener",
	event.CMRequestDropped:  "request dropped: the backlog is full",
	event.CMAccept:          "calls rdma_accept",
	event.CMReplySent:       "sends the reply",
	event.CMReplyArrived:    "reply arrives",
	event.CMReadySent:       "sends ready-to-use",
	event.CMReadyArrived:    "ready-to-use arrives",
	event.CMEstablished:     "established",
	event.CMReceiptSent:     "sends a receipt (MRA): the program has not acted yet",
	event.CMReceiptArrived:  "receipt (MRA) arrives",
	event.CMReject:          "rejects the connection",
	event.CMRejected:        "reject arrives",
	event.CMTimedOut:        "gives up: no answer",
	event.CMFailed:          "fails",
	event.CMDisconnect:      "calls rdma_disconnect",
	event.CMDisconnected:    "disconnected",
	event.CMClosed:          "closes its end",
}

var cmCalls = []event.CMStep{
	event.CMResolveAddress, event.CMResolveRoute, event.CMConnect, event.CMAccept, event.CMReject, event.CMDisconnect, event.CMClosed,
}

// tellHandshake adds the steps of a phase, and those that the other side took towards its end.
func tellHandshake(t *fact.Text, p *evidence.Phase) {
	tellSide(t, p.Own, p.Span)
	if other := p.Other; other != nil {
		// An error of the clocks must not hide its first or last step.
		tellSide(t, other, evidence.OnClockOf(other.Host, p.Own.Host, p.Span).Widen(merge.ErrorBetween(p.Own.Host, other.Host)))
	}
}

func tellSide(t *fact.Text, side *evidence.Side, span model.Span) {
	for i, step := range side.Steps {
		droppedAtOnce := step.Step == event.CMRequestQueued && i+1 < len(side.Steps) && side.Steps[i+1].Step == event.CMRequestDropped
		if !span.Contains(step.Time) || droppedAtOnce {
			continue
		}
		actor, words := "kernel", DescribeCM(step.CM)
		if slices.Contains(cmCalls, step.Step) {
			actor = cmp.Or(side.Comm, "listener")
		}
		if first, _ := side.First(step.Step); first != step && (step.Step == event.CMRequestSent || step.Step == event.CMReplySent) {
			words += " again"
		}
		t.At(side.Host, step.Time, actor, "%s", words)
	}
	if span.Touches(side.Omitted.Span) {
		t.Omit(side.Host, side.Omitted, "kernel", "the connection")
	}
}

// DescribeCM puts a step of a connection into words.
func DescribeCM(step event.CM) string {
	words := cmp.Or(cmWords[step.Step], step.Step.String())
	switch step.Step {
	case event.CMRejected:
		return words + ": " + event.RejectReason(step.Status)
	case event.CMFailed:
		return words + ": " + event.ErrnoText(-step.Status)
	}
	return words
}
