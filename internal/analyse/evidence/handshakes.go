package evidence

import (
	"cmp"
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// PhaseKind is what one side of a connection was waiting for. Scripts depend on these names.
type PhaseKind string

// A client's phases, and then a server's.
const (
	ResolvingAddress PhaseKind = "address"
	ResolvingRoute   PhaseKind = "route"
	// Connecting is from rdma_connect to the server's answer.
	Connecting PhaseKind = "connect"
	// KeptOut is while the backlog had no room for a request, and Queued while the program had not answered it.
	KeptOut PhaseKind = "kept-out"
	Queued  PhaseKind = "queued"
	// Confirming is from rdma_accept to the client's last message.
	Confirming PhaseKind = "confirm"
	// Disconnecting is either side's, from rdma_disconnect to the answer.
	Disconnecting PhaseKind = "disconnect"
)

var phaseCalls = map[PhaseKind]string{
	ResolvingAddress: "rdma_resolve_addr", ResolvingRoute: "rdma_resolve_route", Connecting: "rdma_connect",
	KeptOut: "rdma_listen", Queued: "rdma_accept", Confirming: "rdma_accept", Disconnecting: "rdma_disconnect",
}

// Phase is a part of a handshake that was slow or failed.
type Phase struct {
	Kind PhaseKind
	Stretch
	// Own is the side that waited. Other is nil if it was not traced.
	Own, Other *Side
	// Awaited is true of a disconnect whose thread slept for the answer.
	Awaited bool
}

// gatherHandshakes makes one stall of a handshake however many ends saw it. It is the client's where that was traced.
func (j *Job) gatherHandshakes() {
	var clients, servers []*Side
	sleepers := map[processPlace]*waitList{}
	for _, host := range j.Hosts {
		for _, c := range host.Connections {
			if c.Passive != 0 {
				servers = append(servers, &Side{c, host})
			} else {
				clients = append(clients, &Side{c, host})
			}
		}
		for _, w := range filter(host.Waits, func(w *model.Wait) bool { return w.Verb == event.VerbGetCMEvent }) {
			key := processPlace{host, w.PID}
			sleepers[key] = cmp.Or(sleepers[key], &waitList{})
			sleepers[key].add(&Wait{Wait: w})
		}
	}
	var phases []*Phase
	clientOf, serverOf, taken := indexSides(clients), indexSides(servers), map[handshakeKey]bool{}
	for _, client := range clients {
		phases = append(phases, resolutions(client)...)
		if p := connecting(client, serverOf[client.key()]); p != nil {
			phases, taken[client.key()] = append(phases, p), true
		}
	}
	for _, server := range servers {
		client := clientOf[server.key()]
		if p := cmp.Or(admitting(server, client), confirming(server, client)); p != nil && server.Bystander == 0 && (client == nil || !taken[server.key()]) {
			phases = append(phases, p)
		}
	}
	for _, side := range slices.Concat(clients, servers) {
		other := serverOf[side.key()]
		if side.Passive != 0 {
			other = clientOf[side.key()]
		}
		if p := disconnecting(side, other, sleepers[processPlace{side.Host, side.PID}]); p != nil {
			phases = append(phases, p)
		}
	}
	for _, p := range phases {
		j.Stalls = append(j.Stalls, j.phaseStall(p, sleepers[processPlace{p.Own.Host, p.Own.PID}]))
	}
}

// reportable gives nil for a phase that was quick, or that may only look unanswered because its end went unrecorded.
func reportable(p *Phase) *Phase {
	if p.failed() || !p.overtaken && p.Duration() >= p.Own.Host.Threshold && (!p.Unanswered() || p.Own.Sight(p.Span).Whole()) {
		return p
	}
	return nil
}

func resolutions(client *Side) (phases []*Phase) {
	for _, step := range client.Steps {
		var p *Phase
		switch step.Step {
		case event.CMResolveAddress:
			p = reportable(&Phase{Kind: ResolvingAddress, Stretch: client.From(step, event.CMAddressResolved), Own: client})
		case event.CMResolveRoute:
			p = reportable(&Phase{Kind: ResolvingRoute, Stretch: client.From(step, event.CMRouteResolved), Own: client})
		}
		if p != nil {
			phases = append(phases, p)
		}
	}
	return phases
}

func connecting(client, server *Side) *Phase {
	connects := client.All(event.CMConnect)
	if len(connects) == 0 {
		return nil
	}
	connect := connects[len(connects)-1]
	stretch := client.From(connect, event.CMEstablished)
	if !stretch.failed() {
		// What follows the reply is the client's own time, and not a wait.
		stretch = client.From(connect, event.CMReplyArrived, event.CMEstablished)
	}
	return reportable(&Phase{Kind: Connecting, Stretch: stretch, Own: client, Other: server})
}

// admitting covers the time before the accept, as far as the server alone can tell.
func admitting(server, client *Side) *Phase {
	acceptance, admitted := server.Acceptance()
	keptOut, dropped := server.keptOut()
	switch {
	case dropped && (!admitted || keptOut.Duration() >= acceptance.Duration()):
		if keptOut.Duration() >= server.Host.Threshold || keptOut.Unanswered() {
			return &Phase{Kind: KeptOut, Stretch: keptOut, Own: server, Other: client}
		}
	case admitted && !acceptance.overtaken && acceptance.Duration() >= server.Host.Threshold && server.Sight(acceptance.Span).Whole():
		return &Phase{Kind: Queued, Stretch: acceptance, Own: server, Other: client}
	}
	return nil
}

func confirming(server, client *Side) *Phase {
	accept, accepted := server.First(event.CMAccept)
	if !accepted {
		return nil
	}
	return reportable(&Phase{Kind: Confirming, Stretch: server.From(accept, event.CMEstablished), Own: server, Other: client})
}

func (j *Job) phaseStall(p *Phase, sleepers *waitList) *Stall {
	s := &Stall{
		Subject: p.Own.subject(), Span: p.Span, Job: j, Host: p.Own.Host, Comm: p.Own.Comm, Call: phaseCalls[p.Kind],
		Cost: p.Duration(), Ongoing: p.Unanswered(), Estimated: p.Kind == KeptOut && p.Unanswered(), Phase: p,
	}
	s.TID = cmp.Or(p.First.TID, s.TID)
	// The program waited in the thread that began the phase, or else in a client's only thread that was waiting for rdma_cm.
	waits := filter(sleepers.during(p.Span), func(w *Wait) bool { return w.Overlap(p.Span) >= p.Duration()/2 })
	if own := filter(waits, func(w *Wait) bool { return w.TID == s.TID }); len(own) > 0 {
		s.Stack = own[0].Stack
	} else if len(waits) == 1 && p.Own.Passive == 0 {
		s.Stack = waits[0].Stack
	}
	return s
}

// Split divides a client's wait between the server's full backlog, its program, and the rest.
// It fails unless the server was traced, and got the request.
func (p *Phase) Split() (keptOut, queued, rest time.Duration, ok bool) {
	if p.Kind != Connecting || p.Other == nil || p.Other.Count(event.CMRequestQueued) == 0 {
		return 0, 0, 0, false
	}
	drops := p.Other.Count(event.CMRequestDropped)
	keptOut = min(p.Duration(), time.Duration(drops)*cmp.Or(p.Own.ResendInterval(), p.Duration()))
	acceptance, _ := p.Other.Acceptance()
	queued = min(acceptance.Duration(), p.Duration())
	return keptOut, queued, p.Duration() - keptOut - queued, true
}

// Sight is the worst that the steps of either side were seen, as far as they bear on the phase.
func (p *Phase) Sight() model.Sight {
	sight := p.Own.Sight(model.Span{Start: p.Own.Created, End: p.End})
	if p.Other == nil || !sight.Whole() {
		return sight
	}
	return p.Other.Sight(p.Other.lifeUntil(OnClockOf(p.Other.Host, p.Own.Host, p.Span).End))
}

// handshakeSight is Phase.Sight, unless the other side may be missing only because some trace lost its steps.
func (j *Job) handshakeSight(p *Phase) model.Sight {
	if p.Kind != ResolvingAddress && p.Kind != ResolvingRoute && p.Other == nil {
		for _, host := range j.lossy {
			if sight := host.Sight(model.Subject{}, model.Handshakes, OnClockOf(host, p.Own.Host, p.Span)); sight.Interrupted() {
				return sight
			}
		}
	}
	return p.Sight()
}
