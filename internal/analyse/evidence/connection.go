package evidence

import (
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// usualResendInterval is a client's on RoCE up to Linux 6.1. A server is not told the real one.
const usualResendInterval = 6144 * time.Millisecond

// Side is one end of an rdma_cm connection, in the trace that saw it.
type Side struct {
	*model.Connection
	Host *merge.Host
}

// Stretch is the time from one step of a connection to the step that ended the wait for it.
type Stretch struct {
	model.Span
	// Last has no Step if the recording ended first.
	First, Last model.ConnectionStep
	// overtaken is true if its end came unseen, some time before Last. It may have taken no time at all.
	overtaken bool
}

// progress orders the steps that a client or a server takes only once it has taken the earlier ones of its own.
var progress = []event.CMStep{
	event.CMResolveAddress, event.CMAddressResolved, event.CMResolveRoute, event.CMRouteResolved, event.CMConnect,
	event.CMAccept, event.CMReplySent, event.CMReplyArrived, event.CMReadySent, event.CMEstablished,
}

// From follows the connection from a step to one of ends, or to a failure. A later step ends it too.
func (s *Side) From(first model.ConnectionStep, ends ...event.CMStep) Stretch {
	later := progress[slices.Index(progress, ends[0])+1:]
	if !slices.Contains(progress, ends[0]) {
		later = nil
	}
	ends = append(ends, event.CMRejected, event.CMTimedOut, event.CMFailed, event.CMClosed)
	for _, step := range s.Steps[slices.Index(s.Steps, first)+1:] {
		if slices.Contains(ends, step.Step) {
			return Stretch{Span: model.Span{Start: first.Time, End: step.Time}, First: first, Last: step}
		}
		if slices.Contains(later, step.Step) {
			return Stretch{Span: model.Span{Start: first.Time, End: step.Time}, First: first, Last: step, overtaken: true}
		}
	}
	return Stretch{Span: model.Span{Start: first.Time, End: max(first.Time, s.Host.End)}, First: first}
}

func (s Stretch) failed() bool {
	return s.Last.Step == event.CMRejected || s.Last.Step == event.CMTimedOut || s.Last.Step == event.CMFailed
}

// Unanswered reports whether the program or the recording stopped waiting before anything came.
func (s Stretch) Unanswered() bool { return s.Last.Step == 0 || s.Last.Step == event.CMClosed }

// Succeeded reports whether the awaited step came.
func (s Stretch) Succeeded() bool { return !s.failed() && !s.Unanswered() }

func (s *Side) subject() model.Subject {
	if s.Kernel != 0 {
		return model.Subject{Kind: model.OfKernelClient, QP: s.QP, Connection: s.Connection}
	}
	return model.Subject{Kind: model.OfConnection, PID: s.PID, TID: s.TID, QP: s.QP, Connection: s.Connection}
}

// Sight is how well the side's steps were seen during a span.
func (s *Side) Sight(span model.Span) model.Sight {
	return s.Host.Sight(s.subject(), model.Handshakes, span)
}

// lifeUntil is from the side's beginning to its last step, or to a later time.
func (s *Side) lifeUntil(end int64) model.Span {
	if len(s.Steps) > 0 {
		end = max(end, s.Steps[len(s.Steps)-1].Time)
	}
	return model.Span{Start: s.Created, End: min(end, s.Host.End)}
}

// Count is how often a step was taken.
func (s *Side) Count(step event.CMStep) int { return len(s.All(step)) }

// ResendInterval is how long a client waits for an answer before it sends its request again.
func (s *Side) ResendInterval() time.Duration {
	switch sends := s.All(event.CMRequestSent); len(sends) {
	case 0:
		return 0
	case 1:
		return time.Duration(sends[0].Timeout)
	default:
		return time.Duration(sends[1].Time - sends[0].Time)
	}
}

// Acceptance is from a request entering a server's backlog until its program answered it.
func (s *Side) Acceptance() (acceptance Stretch, admitted bool) {
	queued, drops := s.All(event.CMRequestQueued), s.All(event.CMRequestDropped)
	if len(queued) == 0 || len(drops) > 0 && drops[len(drops)-1].Time >= queued[len(queued)-1].Time {
		return Stretch{}, false
	}
	return s.From(queued[len(queued)-1], event.CMAccept, event.CMReject), true
}

// keptOut is from the first drop of a request until a copy of it got in. If none did, the
// client has waited at least until its next try was due.
func (s *Side) keptOut() (stretch Stretch, dropped bool) {
	drops := s.All(event.CMRequestDropped)
	if len(drops) == 0 {
		return Stretch{}, false
	}
	stretch.First, stretch.Start = drops[0], drops[0].Time
	if acceptance, admitted := s.Acceptance(); admitted {
		stretch.Last, stretch.End = acceptance.First, acceptance.Start
	} else {
		stretch.End = min(drops[len(drops)-1].Time+int64(usualResendInterval), s.Host.End)
	}
	return stretch, true
}

// handshakeKey is the same at both ends of a connection.
type handshakeKey struct {
	exchange       int64
	client, server model.Address
}

// key uses the addresses only where no message was seen, as on iWARP: ports are used again.
func (s *Side) key() handshakeKey {
	switch {
	case s.Exchange != 0:
		return handshakeKey{exchange: s.Exchange}
	case s.Passive != 0:
		return handshakeKey{client: s.Peer, server: s.Local}
	}
	return handshakeKey{client: s.Local, server: s.Peer}
}

// indexSides leaves a key that two connections share without an entry. Two recorders on one
// machine may see the same exchange, and then the one that traced its owner knows more.
func indexSides(sides []*Side) map[handshakeKey]*Side {
	index := map[handshakeKey]*Side{}
	for _, side := range sides {
		key := side.key()
		rival, taken := index[key]
		switch {
		case key.exchange == 0 && key.client.IP == "":
		case !taken:
			index[key] = side
		case rival == nil || key.exchange == 0 || rival.Host.Name != side.Host.Name:
			index[key] = nil
		case rival.Bystander != 0:
			index[key] = side
		}
	}
	return index
}
