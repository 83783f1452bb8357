package diagnose

import (
	"strings"
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/lab/tracetest"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

func TestMissedWakeup(t *testing.T) {
	const want = "client missed-wakeup confirmed ongoing"
	hung := client.Does(hangs(100, 1100))
	const seesCalls = "1ms note topic=calls-seen\n10ms call op=ibv_req_notify_cq\n50ms notify"
	checkRules(t, []ruleCase{
		{"never armed", ends{hung.Does("111ms cq_state queued=1 armed=no completion_age_ns=5ms")}, want, "The CQ was not armed."},
		{"not armed again", ends{hung.Does("111ms cq_state queued=1 armed=no completion_age_ns=5ms notify_age_ns=61ms")},
			want, "not armed again|50.0 ms before the wait began"},
		{"armed late, or drained in part", ends{hung.Does("92ms call op=ibv_req_notify_cq", "111ms cq_state queued=1 armed=next completion_age_ns=21ms")},
			want, "armed after that completion had arrived, and was not then polled until empty|came 2.0 ms after the completion"},
		{"not drained after its event", ends{hung.Does("111ms cq_state queued=2 armed=next completion_age_ns=21ms notify_age_ns=20ms")},
			want, "delivered and read|2 completions"},
		{"solicited only", ends{hung.Does("111ms cq_state queued=1 armed=solicited completion_age_ns=5ms")}, want, "IBV_SEND_SOLICITED"},
		{"late in a long sleep", ends{hung.Does("111ms cq_state armed=no", "1s cq_state queued=1 armed=no completion_age_ns=5ms")}, want, ""},
		{"ended by the next message", ends{client.Does(sleeps(100, 756), "111ms cq_state queued=1 armed=next completion_age_ns=21ms")},
			"client missed-wakeup confirmed", ""},
		{"hfi1", ends{hfiClient.Does(hangs(100, 1100), "111ms cq_state queued=1 armed=no completion_age_ns=5ms")}, want, ""},
		{"mlx5 with --calls", ends{mlxClient.Does(seesCalls, hangs(100, 1100))}, "client missed-wakeup likely ongoing", "--calls saw no ibv_req_notify_cq"},

		{"an empty CQ", ends{hung.Does("111ms cq_state armed=next")}, "client peer-late likely ongoing", "ruled out: missed-wakeup"},
		{"another thread polls it", ends{hung.Does("111ms cq_state queued=1 completion_age_ns=2ms", "116ms cq_state armed=next")},
			"client peer-late likely ongoing", ""},
		{"a send CQ that is polled lazily", ends{hung.Does("8us cq cq=5", "111ms cq_state armed=next", "111ms cq_state cq=5 queued=9 completion_age_ns=20ms")},
			"client peer-late likely ongoing", "not excluded: a missed wake-up: completions of this end's own sends"},
		{"word of the poll may have been lost", ends{client.Does(sleeps(100, 3000), "111ms cq_state queued=1 completion_age_ns=2ms", eventsLost)},
			"client undetermined none", ""},
		{"mlx5 alone", ends{mlxClient.Does("50ms notify", hangs(100, 1100))}, "client peer-late likely ongoing", "--calls shows the arming"},
		{"mlx5, armed", ends{mlxClient.Does(seesCalls, "60ms call op=ibv_req_notify_cq", hangs(100, 1100))},
			"client peer-late likely ongoing", "--calls shows that the CQ was armed"},
		{"mlx5, with the probe detached", ends{mlxClient.Does(seesCalls, "55ms note topic=calls-unseen", hangs(100, 1100))},
			"client peer-late likely ongoing", ""},
	})
}

func TestCQsThatArePolledMeanwhile(t *testing.T) {
	hung := client.Does(hangs(100, 1100))
	const found = "111ms cq_state queued=3 completion_age_ns=5ms"
	const polled = "left to polling|!had not yet sent"
	checkRules(t, []ruleCase{
		{"rescued late", ends{hung.Does(found, "1s cq_state armed=next polled=1 previous_age_ns=200ms")},
			"client missed-wakeup confirmed ongoing", "for 694.0 ms while"},
		{"rescued by each timeout", ends{hung.Does(found, "600ms cq_state queued=1 polled=1 previous_age_ns=100ms completion_age_ns=50ms",
			"700ms cq_state queued=1 previous_age_ns=100ms completion_age_ns=150ms")}, "client missed-wakeup confirmed ongoing", ""},
		{"its own event, half drained", ends{hung.Does("90ms wait duration_ns=1us", "111ms cq_state queued=1 completion_age_ns=30ms notify_age_ns=29ms")},
			"client missed-wakeup confirmed ongoing", "delivered and read"},

		{"a stream that is never found empty", ends{hung.Does(found, "120ms cq_state queued=2 polled=1 previous_age_ns=9ms completion_age_ns=1ms",
			"1050ms cq_state queued=2 polled=1 previous_age_ns=930ms completion_age_ns=1ms")}, "client peer-late likely ongoing", polled},
		{"a slow worker with a backlog", ends{hung.Does(found, "900ms cq_state queued=2 polled=1 previous_age_ns=100ms completion_age_ns=794ms")},
			"client peer-late likely ongoing", polled},
		{"polled at first, and then a late message", ends{client.Does(sleeps(100, 800), found, "120ms cq_state armed=next polled=1 previous_age_ns=9ms",
			"130ms cq_state armed=next previous_age_ns=10ms", "799990us completion opcode=receive")}, "client peer-late likely", "had not yet sent"},
		{"another worker took the event", ends{hung.Does("90ms wait tid=11 duration_ns=1us", "111ms cq_state queued=1 completion_age_ns=30ms notify_age_ns=29ms")},
			"client peer-late likely ongoing", polled + "|thread 11 had taken their event"},
	})
}

func TestSendCompletionsThatWakeNobody(t *testing.T) {
	late := client.Does(sleeps(100, 800), "799990us completion opcode=receive")
	const sendCQ = "8us cq cq=5\n101ms completion cq=5 opcode=send\n111ms cq_state armed=next\n"
	checkRules(t, []ruleCase{
		{"a send CQ that was awaited once", ends{late.Does(sendCQ, "111ms cq_state cq=5 queued=1 completion_age_ns=10ms notify_age_ns=50ms")},
			"client peer-late likely", "not excluded: a missed wake-up: completions of this end's own sends"},
		{"armed for a solicited reply", ends{late.Does("101ms completion opcode=send", "111ms cq_state queued=1 armed=solicited completion_age_ns=10ms")},
			"client peer-late likely", ""},
		{"a plain message before the solicited one", ends{late.Does("101ms completion opcode=receive", "111ms cq_state queued=1 armed=solicited completion_age_ns=10ms")},
			"client missed-wakeup likely", ""},
		{"nothing armed at all", ends{client.Does(hangs(100, 1100), "101ms completion opcode=send", "111ms cq_state queued=1 completion_age_ns=10ms")},
			"client missed-wakeup confirmed ongoing", ""},
	})
}

func TestWaitsOnSeveralChannels(t *testing.T) {
	two := client.Does(`
		8us cq cq=5 channel=5
		9us qp qpn=25 type=RC send_cq=5 recv_cq=5
		110ms waiting verb=epoll_wait age_ns=10ms unchecked=1
		111ms cq_state armed=next
		1100ms sample`)
	const both = "111ms waiting verb=epoll_wait age_ns=11ms channel=5"
	checkRules(t, []ruleCase{
		{"the second is not armed", ends{two.Does(both, "112ms cq_state cq=5 queued=1 completion_age_ns=5ms")}, "client missed-wakeup confirmed ongoing", ""},
		{"both are idle", ends{two.Does(both, "112ms cq_state cq=5 armed=next")}, "client peer-late likely ongoing", "ruled out: missed-wakeup"},
		{"the second was not checked", ends{two}, "client peer-late likely ongoing", "another of the process's channels|!ruled out: missed-wakeup"},
		{"the second ends the wait", ends{two.Does(`
			800ms notify cq=5
			+50us wait verb=epoll_wait channel=5 cq=5 duration_ns=700050us notify_age_ns=50us wake_age_ns=40us`)},
			"client peer-late likely", "Delivery was prompt"},
	})
}

func TestScheduler(t *testing.T) {
	held := mlxClient.Does(`
		110ms waiting age_ns=10ms
		120ms notify
		770ms wait duration_ns=670ms notify_age_ns=650ms wake_age_ns=649990us run_age_ns=10us`)
	const want = "client scheduler confirmed"
	const hog = "769ms off_cpu reason=cpu-taken cpu=3 holder_tid=77 holder_policy=1 holder_comm=hog duration_ns=648ms"
	checkRules(t, []ruleCase{
		{"a task", ends{held.Does(hog)}, want, "hog (tid 77, SCHED_FIFO) held CPU 3"},
		{"the last task after the recorder's absence", ends{held.Does(hog, "770ms absence window_ns=640ms")}, want,
			"what held the CPU is not known|saw only hog (tid 77|!held CPU 3"},
		{"a quota", ends{held.Does("769ms off_cpu reason=throttled duration_ns=648ms")}, want, "cpu.max"},
		{"a stop", ends{held.Does("769ms off_cpu reason=stopped duration_ns=660ms")}, want, "it was stopped"},
		{"a crowd", ends{held.Does("200ms off_cpu reason=cpu-taken holder_tid=77 holder_comm=one duration_ns=9ms")}, want, "no single task"},
		{"still held", ends{mlxClient.Does(hangs(100, 770), "120ms notify", hog)}, want + " ongoing", "hog (tid 77"},
		{"the peer waits for it", ends{held.Does(hog), mlxServer.Does(sleeps(101, 771))}, want + "; server peer-late confirmed after client", ""},

		{"a hog that left before the message came", ends{mlxClient.Does(sleeps(100, 770), hog)}, "client peer-late likely", "ruled out: scheduler"},
		{"stopped with nothing to wake for", ends{mlxClient.Does(hangs(100, 770), "769ms off_cpu reason=stopped duration_ns=660ms")},
			"client peer-late likely ongoing", ""},
		{"the scheduler was not seen", ends{mlxClient.Without(event.SeesScheduler).Does("110ms waiting age_ns=10ms", "120ms notify", "770ms wait duration_ns=670ms")},
			"client undetermined none", "An event came early"},
	})
}

func TestEventDelivery(t *testing.T) {
	delivered := func(notify string) string {
		return "110ms waiting age_ns=10ms\n500ms notify cpu=2 origin_cpu=1 irq=45 " + notify +
			"\n+50us wait duration_ns=400050us notify_age_ns=50us wake_age_ns=40us run_age_ns=10us"
	}
	const want = "client event-delivery confirmed"
	checkRules(t, []ruleCase{
		{"mlx5's tasklet", ends{mlxClient.Does(delivered("path=mlx5 origin_age_ns=390ms queued_age_ns=389990us deferred_age_ns=5us"))},
			want, "waiting for the driver's tasklet on CPU 2|IRQ 45 on CPU 1"},
		{"rdmavt's work item", ends{hfiClient.Does(delivered("path=hfi1 origin_age_ns=390ms queued_age_ns=389990us deferred_age_ns=5us"))},
			want, "waiting for the driver's work item on CPU 2"},
		{"hfi1's thread", ends{hfiClient.Does(delivered("path=hfi1 origin_age_ns=390ms thread_age_ns=90us queued_age_ns=20us deferred_age_ns=5us"))},
			want, "waiting for the interrupt's thread on CPU 1"},
		{"never delivered", ends{hfiClient.Does(hangs(100, 900), "200ms cq_state queued=1 undelivered=1 completion_age_ns=50ms")},
			"client event-delivery likely ongoing", "has not delivered it"},
		{"two causes", ends{hfiClient.Does(delivered("path=hfi1 origin_age_ns=250ms queued_age_ns=249990us deferred_age_ns=5us"), `
			101ms transport step=rnr-nak-received psn=-1 backoff_ns=122880us
			224ms transport step=resent psn=-1`)},
			want + "; client rnr-retry confirmed", "Another cause overlaps: rnr-retry"},

		{"prompt", ends{mlxClient.Does(delivered("path=mlx5 origin_age_ns=20us queued_age_ns=10us deferred_age_ns=5us"))}, "client peer-late likely",
			"prompt: it took 70 µs of the 400.1 ms, from the interrupt (IRQ 45 on CPU 1)|not excluded: a delay in the adapter between the completion and its interrupt"},
		{"hfi1's thread was busy with earlier packets",
			ends{hfiClient.Does(delivered("path=hfi1 origin_age_ns=390ms thread_age_ns=389990us queued_age_ns=20us deferred_age_ns=5us"))},
			"client peer-late likely", ""},
		{"no driver probe fired", ends{mlxClient.Does(sleeps(100, 500))}, "client peer-late likely", "from ib_uverbs_comp_handler|no driver probe fired"},
	})
}

const sendsLate = "755ms transport step=sent-after-pause psn=2000"

func TestPeerLate(t *testing.T) {
	waiter := client.Does(sleeps(100, 756), "755900us completion opcode=receive")
	checkRules(t, []ruleCase{
		{"one end", ends{waiter}, "client peer-late likely", "is no fault|record the other end"},
		{"the peer's send was seen", ends{waiter, server.Does(sendsLate)}, "client peer-late confirmed", "server (pid 20 on host2, QP 18) sent only 655.0 ms"},
		{"the peer's post was seen", ends{mlxClient.Does(sleeps(100, 756)), mlxServer.Does("755ms call op=ibv_post_send")}, "client peer-late confirmed", ""},
		{"the peer's post did not end the wait", ends{mlxClient.Does(hangs(100, 1000)), mlxServer.Does("755ms call op=ibv_post_send")},
			"client peer-late likely ongoing", "not excluded: a missed wake-up"},
		{"both ports are flat", ends{mlxClient.Does(sleeps(100, 756), "1s sample"), mlxServer}, "client peer-late likely", "!retries of the peer's own sends"},
		{"the peer lost events", ends{waiter, server.Does(eventsLost)}, "client peer-late likely", "not excluded: retries of the peer's own sends"},
		{"the peer is gone", ends{client.Does(hangs(100, 1100)), server.Does("119ms exit signal=9", "120ms qp_destroy")},
			"client peer-gone confirmed ongoing", "a peer that is gone"},
		{"asleep before the recording", ends{client.Does("20ms waiting age_ns=19ms flags=1", "1s sample")},
			"client peer-late likely ongoing", "longer than shown|not excluded: whatever happened before"},
		{"given up only to exit", ends{client.Does("110ms waiting age_ns=10ms", "900ms wait duration_ns=800ms flags=2", "910ms exit")},
			"client peer-late likely ongoing", ""},
		{"the one QP of its time", ends{client.Does("50ms qp_destroy", "60ms qp qpn=30 type=RC", "61ms qp_attr qpn=30 dest_qpn=31", sleeps(100, 756),
			"800ms qp qpn=40 type=RC")}, "client peer-late likely", "the peer (QP 31) had not"},
		{"several QPs", ends{client.Does("60ms qp qpn=30 type=RC", sleeps(100, 756))}, "client peer-late likely", "the peer had not"},
		{"CQs that could not be decoded", ends{client.Does("3us qp type=RC send_cq=0 recv_cq=0", hangs(100, 756))},
			"client peer-late likely ongoing", "the peer (QP 18"},
		{"a thread that serves a CQ", ends{client.Does(sleeps(100, 756), sendsLate, "755900us completion opcode=send")},
			"client peer-late likely", "had nothing in flight|title: an idle thread"},
	})
}

func TestUndetermined(t *testing.T) {
	const want, calls = "client undetermined none", "0 note topic=calls-seen"
	slowRead := sleeps(100, 756) + "\n755900us completion opcode='RDMA read'"
	checkRules(t, []ruleCase{
		{"lost events", ends{client.Does(sleeps(100, 756), eventsLost)}, want, "3 events from that time went missing (ring buffer full)"},
		{"events lost at another time", ends{client.Does(sleeps(1000, 1756), eventsLost)}, "client peer-late likely", ""},
		{"a full table", ends{client.Does(sleeps(1000, 1756), "500ms lost count=1 reason='table full'")}, want, ""},
		{"a hang whose end may have been lost", ends{client.Does(hangs(100, 756), backsOff, eventsLost)},
			want + " ongoing; client rnr-retry likely", ""},
		{"a hidden data path", ends{mlxClient.Does(sleeps(100, 756), "1ms note topic=data-path-hidden note='pid 10 uses DEVX: data path not visible'")},
			want, "data path not visible|UCX_TLS"},
		{"no QP", ends{client.Does("50ms qp_destroy", sleeps(100, 756))}, want, "No QP"},
		{"a slow send with no retry", ends{client.Does(slowRead)}, want, "this end's own RDMA read|record --calls"},
		{"the same under --calls", ends{client.Does(slowRead, calls)}, want, "Record the other end|!record --calls"},
		{"the same with both ends", ends{client.Does(slowRead, calls), server}, want, "rdmatrace timeline|!Record "},
		{"the workload was not long on its channel", ends{mlxClient.Does("756ms call op=await duration_ns=656ms")}, want, "lost its CPU in user space"},
		{"the workload polled past its completion", ends{client.Does("2us cq channel=0", "3us qp type=RC", "99ms completion", "101ms completion", "756ms call op=await duration_ns=656ms")},
			want, "waited in ibv_poll_cq|No completion came late"},
		{"an event that was queued already", ends{client.Does("756ms wait duration_ns=656ms")}, want, "queued before the call began"},
	})
}

// Kernels before 6.7 skip kprobes without counting them.
func TestAnEventThatNoProbeSaw(t *testing.T) {
	const returns, arrives = "110ms waiting age_ns=10ms\n756ms wait duration_ns=656ms", "755900us completion opcode=receive"
	sleptUntil := func(ms int) string { return is("asleep detail=read drives=1 on_rdma=1", 100, ms) }
	waiter := client.Sampled().Does(returns)
	checkRules(t, []ruleCase{
		{"a late completion", ends{waiter.Does(sleptUntil(700), arrives), server.Does(sendsLate)}, "client peer-late confirmed", "!Delivery|!no probe saw"},
		{"no completion is seen", ends{readClient.Does(returns, sleptUntil(700), entries(110, 746, "armed=next"))}, "client peer-late likely", "not excluded: a delay in the delivery of the event"},
		{"an early completion", ends{waiter.Does(sleptUntil(700), "150ms completion opcode=receive")}, "client undetermined none", "written early"},
		{"a thread that slept only at first", ends{waiter.Does(sleptUntil(200), arrives), server.Does(sendsLate)}, "client undetermined none", ""},
		{"a thread that was not seen to sleep", ends{waiter.Does(arrives), server.Does(sendsLate)}, "client undetermined none", ""},
	})
}

// chain is client, relay and server on three hosts, where the relay has a thread for each side.
func chain() (first, near, far, last tracetest.End) {
	first, near = tracetest.Connect("rxe")
	near.Comm = "relay"
	far = tracetest.End{Comm: "relay", Driver: "rxe", Host: 2, N: 3, PeerHost: 3, PeerN: 4}.Does("1us thread pid=20 comm=relay", "3us qp type=RC pid=20")
	last = tracetest.End{Comm: "server", Driver: "rxe", Host: 3, N: 4, PeerHost: 2, PeerN: 3}
	return first.Does(sleeps(90, 758)), near.Does("757ms transport step=sent-after-pause"), far.Does(sleeps(100, 756)), last
}

func TestChains(t *testing.T) {
	first, near, far, last := chain()
	checkRules(t, []ruleCase{
		{"a late server", ends{first, near, far, last.Does(sendsLate)},
			"client peer-late likely after relay; relay peer-late confirmed", "began with relay (pid 20 on host2)|server (pid 40 on host3, QP 20) had not yet sent"},
		{"a fault at the far end", ends{first, near, far, last.Does(backsOff)},
			"client peer-late likely after server; relay peer-late confirmed after server; server rnr-retry confirmed", "began with server (pid 40 on host3)"},
		{"the peer was held up on another connection", ends{client.Does(sleeps(100, 757)), server.Does("8us qp qpn=40 type=RC", sleeps(99, 756),
			"755950us completion qpn=40", strings.ReplaceAll(backsOff, "step=", "qpn=40 step="))},
			"server rnr-retry confirmed; client peer-late likely after server", ""},
		{"two ends that wait in turn", ends{client.Does(sleeps(100, 756), "1410ms transport step=sent-after-pause"), server.Does(sendsLate, sleeps(756, 1411))},
			"client peer-late confirmed; server peer-late confirmed", ""},
		{"two ends that wait for each other", ends{client.Does(hangs(100, 900)), server.Does(hangs(101, 900))},
			"client peer-late likely ongoing; server peer-late likely ongoing", ""},
	})
}
