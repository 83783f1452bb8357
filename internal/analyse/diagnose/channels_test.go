package diagnose

import (
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/lab/tracetest"
)

func TestUnreadEvents(t *testing.T) {
	const (
		inEpoll = "110ms waiting verb=epoll_wait age_ns=10ms\n1100ms sample\n"
		unread  = "120ms channel_look unread=1 notify_age_ns=30ms\n"
		queued  = "111ms cq_state queued=1 completion_age_ns=22ms notify_age_ns=21ms\n"
		// The peer disconnects at 90 ms.
		connected    = "1ms connection conn=1\n2ms cm conn=1 step=connect\n3ms cm conn=1 step=established\n"
		disconnected = connected + "90ms cm conn=1 step=disconnected\n"
		cmEvent      = "250ms unread number=1 cm=1 code=10 age_ns=100ms\n"
		idle         = "client peer-late likely ongoing"
	)
	polls := sends(100, 0, noSends) + is("polling drives=1", 100, 0) + runEnds
	checkRules(t, []ruleCase{
		{"a completion event", ends{client.Does(inEpoll, unread, queued)}, "client unread-event confirmed ongoing",
			"completion channel|until EAGAIN|CQ held completions|!missed-wakeup|!delivered and read"},
		{"on mlx5", ends{readClient.Does(inEpoll, unread, "90ms notify", entries(100, 0, message))}, "client unread-event confirmed ongoing", "CQ held"},
		{"with the CQ unseen", ends{mlxClient.Does(inEpoll, unread)}, "client unread-event likely ongoing", "not excluded: that the program had polled"},
		{"the CQ was served all the same", ends{client.Does(inEpoll, unread, "111ms cq_state armed=next")}, idle, "!unread"},

		{"a sleeper on an asynchronous channel", ends{client.Does("300ms unread number=1 code=15 age_ns=200ms sleeper=10 verb=epoll_wait", runEnds)},
			"client unread-event confirmed ongoing", "IBV_EVENT_SRQ_LIMIT_REACHED|lasts 2900ms"},
		{"read at the next edge", ends{client.Does("300ms unread number=1 cm=1 code=2 age_ns=200ms sleeper=10 verb=epoll_wait",
			"800ms unread number=1 cm=1 code=2 age_ns=700ms sleeper=10 verb=epoll_wait over=1", runEnds)}, "client unread-event confirmed", "ROUTE_RESOLVED|lasts 700ms"},
		{"a port's event that nobody wants", ends{client.Does(hangs(100, 1100), "300ms unread number=1 code=18 age_ns=200ms")}, idle, "!unread"},
		{"a failure that was never read", ends{client.Does("100ms async code=IBV_EVENT_QP_FATAL qpn=17", "300ms unread number=1 code=1 age_ns=150ms", runEnds)},
			"client async-error confirmed", "IBV_EVENT_QP_FATAL lay unread"},

		{"a disconnect", ends{client.Does(disconnected, cmEvent, hangs(100, 1100))}, "client unread-event confirmed ongoing", "had disconnected|stays in RTS"},
		{"a disconnect, and a poller", ends{readClient.Does(disconnected, cmEvent, polls)}, "client unread-event confirmed ongoing", "had disconnected"},
		{"a poller that gives up", ends{readClient.Does(disconnected, cmEvent, sends(100, 0, noSends), entries(100, 0, "armed=no"), is("polling drives=1", 100, 0),
			tracetest.From(1200, "activity doing=asleep drives=1"), "1300ms exit")}, "client unread-event confirmed", "had disconnected"},
		{"a disconnect behind another event", ends{client.Does(disconnected, "250ms unread number=1 cm=1 code=9 age_ns=240ms", hangs(100, 1100))},
			"client unread-event likely ongoing", "RDMA_CM_EVENT_ESTABLISHED"},
		{"a disconnect that holds nobody up", ends{client.Does(disconnected, cmEvent, runEnds)}, "", "!unread"},
		{"another connection's disconnect", ends{client.Does(connected, cmEvent, hangs(100, 1100))}, idle, "!unread"},
		{"a live connection on the same CQ", ends{client.Does(disconnected, cmEvent, "9us qp qpn=30 type=RC existing=1", hangs(100, 1100))}, idle, "!unread"},
	})
}

func TestAnEventThatAnotherThreadTook(t *testing.T) {
	const (
		taken = "1ms thread tid=11 comm=thief\n99ms notify\n111ms channel_look reader=11 notify_age_ns=12ms read_age_ns=11ms reader_events="
		empty = "111ms cq_state armed=next notify_age_ns=12ms"
		left  = "111ms cq_state queued=1 completion_age_ns=13ms notify_age_ns=12ms"
		pool  = "thief (tid 11) took it|no fault|not excluded: a missed wake-up"
	)
	hung := client.Does(hangs(100, 1100))
	checkRules(t, []ruleCase{
		{"with its message", ends{hung.Does(taken+"1", empty)}, "client missed-wakeup likely ongoing", "thief (tid 11) took it|did not come back|!had not yet sent"},
		{"and left the message", ends{hung.Does(taken+"500", left)}, "client missed-wakeup confirmed ongoing", "thief (tid 11)|left in the CQ"},
		{"on mlx5", ends{mlxClient.Does(hangs(100, 1100), taken+"1")}, "client missed-wakeup likely ongoing", "thief (tid 11)"},
		{"a pool's worker that is busy", ends{hung.Does(taken+"500", empty)}, "client peer-late likely ongoing", pool},
		{"a pool's worker that came back", ends{hung.Does(taken+"1", empty, "130ms waiting tid=11 age_ns=10ms")},
			"client peer-late likely ongoing; thief peer-late likely ongoing", pool},
	})
}

func TestHangsInTeardown(t *testing.T) {
	const (
		calls   = "1ms connection conn=1 comm=client\n2ms cm conn=1 step=connect exchange=7\n3ms cm conn=1 step=established\n100ms cm conn=1 step=disconnect\n"
		sleeps  = "110ms waiting verb=rdma_get_cm_event age_ns=10ms channel=0\n"
		told    = "1ms connection conn=1 passive=1 comm=server\n2ms cm conn=1 step=accept exchange=7\n3ms cm conn=1 step=established\n101ms cm conn=1 step=disconnected\n"
		drained = "90ms qp_attr state=ERR\n200ms waiting verb=ibv_get_async_event age_ns=100ms size=17 channel=0"
	)
	checkRules(t, []ruleCase{
		{"the peer does not answer", ends{client.Does(calls, sleeps, runEnds), server.Does(told)}, "client cm-disconnect confirmed ongoing",
			"server (pid 20) on host2 had been given the event|!not excluded"},
		{"the peer was not traced", ends{client.Does(calls, sleeps, runEnds)}, "client cm-disconnect confirmed ongoing", "not excluded: that the request never reached"},
		{"no thread is seen to wait", ends{client.Does(calls, "70s cm conn=1 step=disconnected status=-110")}, "client cm-disconnect likely", "timed out after"},
		{"a prompt answer", ends{client.Does(calls, sleeps, "130ms cm conn=1 step=disconnected\n131ms wait verb=rdma_get_cm_event duration_ns=31ms channel=0", runEnds)}, "", "!disconnect"},
		{"the id is destroyed without waiting", ends{client.Does(calls, "2s cm conn=1 step=closed", runEnds)}, "", "!disconnect"},
		{"the process is killed while it waits", ends{client.Does(calls, "2s exit signal=2\n2001ms cm conn=1 step=closed")}, "client cm-disconnect likely ongoing", "not waiting for the answer"},
		{"a late answer", ends{client.Does(calls, sleeps, "2s cm conn=1 step=disconnected\n2001ms wait verb=rdma_get_cm_event duration_ns=1901ms channel=0")},
			"client cm-disconnect confirmed", "took 1.90 s"},
		{"the answer itself", ends{server.Does(told, "102ms cm conn=1 step=disconnect", runEnds)}, "", "!disconnect"},

		{"rdma_destroy_id", ends{client.Does("110ms waiting verb=rdma_destroy_id age_ns=10ms channel=0\n110ms unacked read=4 acked=3", runEnds)},
			"client unacked-events confirmed ongoing", "rdma_ack_cm_event|librdmacm"},
		{"an event that this QP never raises", ends{client.Does(drained, runEnds)}, "client undetermined none ongoing", "only for a QP with an SRQ"},
		{"an event loop that has closed a QP", ends{client.Does(drained+" flags=4", runEnds)}, "", "!asynchronous"},
	})
}

func TestASleepInIOURingIsJudgedAsPollIs(t *testing.T) {
	hung := client.Does("110ms waiting verb=io_uring_enter age_ns=10ms", runEnds)
	checkRules(t, []ruleCase{
		{"not armed", ends{hung.Does("111ms cq_state queued=1 completion_age_ns=5ms")}, "client missed-wakeup confirmed ongoing", "slept in io_uring_enter"},
		{"idle", ends{hung.Does("111ms cq_state armed=next")}, "client peer-late likely ongoing", "waited in io_uring_enter"},
	})
}
