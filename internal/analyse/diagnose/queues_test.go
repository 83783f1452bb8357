package diagnose

import (
	"fmt"
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/lab/tracetest"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// These fixtures have readings of queue memory and of threads, on mlx5.

var (
	readClient, readServer           = mlxClient.Sampled(), mlxServer.Sampled()
	readLocalClient, readLocalServer = localClient.Sampled(), localServer.Sampled()
	is                               = tracetest.Is
)

const (
	oneSend  = "work=pending outstanding=1 signalled=1 oldest=send oldest_signalled=1 messages=1 bytes=64 capacity=16 used=1"
	oneWrite = "work=pending outstanding=3 signalled=1 oldest='RDMA write' oldest_signalled=1 bytes=64 capacity=16 used=1"
	noSends  = "work=done capacity=16 used=1"
	message  = "unpolled=1 receives=1"
	runEnds  = "3000ms sample"
)

func sends(from, to int, fields string) string {
	return tracetest.Stands("send_queue", from, to, fields)
}

func receives(from, to int, fields string) string {
	return tracetest.Stands("receive_queue", from, to, fields)
}

func entries(from, to int, fields string) string {
	return tracetest.Stands("completion_queue", from, to, fields)
}

// sleepsArmed is a sleep whose CQ is read as empty and armed.
func sleepsArmed(from, to int) string {
	return sleeps(from, to) + entries(from+10, to-10, "armed=next")
}

func TestAStuckSendIsAStallOfItsOwnQP(t *testing.T) {
	rnrNAK := steps(1000, "rnr_nak_retry_err")
	twice := tracetest.From(1000, "send_queue motion=still "+oneSend) + sends(1700, 2300, oneSend) + rnrNAK + steps(1700, "rnr_nak_retry_err")
	timeouts := "1ms qp_attr timeout=14\n" + steps(1500, "local_ack_timeout_err") + steps(2000, "local_ack_timeout_err")
	checkRules(t, []ruleCase{
		{"the peer had no receive", ends{readLocalClient.Does(sends(1000, 1600, oneSend), rnrNAK), readLocalServer.Does(sends(1000, 1600, noSends), receives(1000, 1500, "posted=0"))},
			"client rnr-retry confirmed", "lasts 700ms|1 send outstanding, a signalled send|no sends outstanding; 0 receives posted|was empty|!It was"},
		{"the receive came before a reading", ends{readLocalClient.Does(sends(1000, 1600, oneSend), rnrNAK), readLocalServer.Does(receives(1000, 1600, "posted=1"))},
			"client rnr-retry likely", "stood still with work outstanding|!It was"},
		{"and before the first reading of either", ends{
			readLocalClient.Does("1006ms send_queue motion=still since_age_ns=1ms "+oneSend, tracetest.From(1700, "send_queue motion=moving"), rnrNAK),
			readLocalServer.Does("1004ms receive_queue motion=still since_age_ns=1ms posted=1", runEnds)},
			"client rnr-retry likely", "stood still with work outstanding|!It was"},
		{"two in a row", ends{readClient.Does(twice)}, "client rnr-retry likely; client rnr-retry likely", ""},
		{"a sleeper", ends{readLocalClient.Does(sleepsArmed(950, 1620), sends(1000, 1600, oneSend), rnrNAK),
			readLocalServer.Does(sleepsArmed(940, 1630), sends(1000, 1600, noSends), receives(1000, 1500, "posted=0"))},
			"server peer-late confirmed after client; client rnr-retry confirmed", "!peer was the sender"},
		{"an idle server beside its client's timeouts", ends{readLocalClient.Does(sends(1000, 2000, oneWrite), timeouts),
			readLocalServer.Does(hangs(100, 3000), sends(100, 0, noSends), entries(100, 0, "armed=next"))},
			"server peer-late likely ongoing; client retransmit likely", "3 sends outstanding, the oldest a signalled RDMA write"},
		{"a short wait beside a stop", ends{readLocalClient.Does(sends(1000, 1600, oneSend), rnrNAK), readLocalServer.Does(sleeps(930, 970), sleeps(1630, 1670))},
			"server peer-late likely after client; client rnr-retry likely; server peer-late likely", ""},
		{"counters that were read late", ends{readLocalClient.Does(sends(1000, 1600, oneSend), steps(1100, "rnr_nak_retry_err previous_age_ns=1050ms"), runEnds), readLocalServer},
			"client rnr-retry likely", ""},
		{"an idle poller beside an untraced QP's NAK", ends{readClient.Does(sends(100, 0, noSends), rnrNAK)}, "", ""},

		{"a write needs no receive", ends{readClient.Does(sends(1000, 1600, oneWrite), rnrNAK)}, "client undetermined none", ""},
		{"the peer had receives", ends{readClient.Does(sends(1000, 1600, oneSend), rnrNAK), readServer.Does(receives(100, 1600, "posted=8"))},
			"client undetermined none", "8 receives posted"},
		{"no counter stepped", ends{readClient.Does(sends(1000, 1600, oneSend), runEnds)}, "client undetermined none", "made no progress|No RNR NAK|!long transfer"},
		{"with sleepers", ends{readClient.Does(sleepsArmed(950, 1620), sends(1000, 1600, oneSend), runEnds), readServer.Does(sleepsArmed(940, 1630))},
			"server peer-late likely after client; client undetermined none", "made no progress|was itself held up"},
		{"a long message whose PSNs were not read", ends{readClient.Does(sends(1000, 1600, oneWrite+" bytes=1000000000"), runEnds)},
			"client undetermined none", "not excluded: a long transfer"},
		{"it never ends", ends{readClient.Does("1ms qp_attr timeout=0", sends(1000, 0, oneSend), runEnds)}, "client undetermined none ongoing", "timeout 0 never resends"},
	})
}

func TestQueuesThatStandStillInHealth(t *testing.T) {
	transfer := tracetest.From(1000, "send_queue motion=still "+oneWrite) +
		"1300ms send_queue motion=transferring since_age_ns=300ms before_age_ns=400ms " + oneWrite + "\n" + tracetest.From(2100, "send_queue motion=moving")
	checkRules(t, []ruleCase{
		{"unsignalled sends", ends{readClient.Does(sends(1000, 0, "work=unknown outstanding=9 capacity=16"), runEnds)}, "", ""},
		{"send completions left to gather", ends{readClient.Does(entries(1000, 0, "unpolled=9"), runEnds), readServer.Does(is("polling drives=1", 1000, 0))}, "server peer-late likely ongoing", ""},
		{"an empty receive queue", ends{readClient.Does(receives(100, 0, "posted=0"), runEnds)}, "", ""},
		{"a long transfer", ends{readClient.Does(transfer)}, "", ""},
		{"a sleeper's long transfer", ends{readClient.Does(transfer, sleepsArmed(950, 2050))}, "client peer-late likely", "was making progress|!had not yet sent"},
	})
}

func TestAFailureIsConfirmedByItsEntry(t *testing.T) {
	const gaveUp = "2050ms error_entry window_ns=100ms request=send status=12 vendor_syndrome=129 earlier=1 flushed=3"
	const badKey = "1000ms error_entry window_ns=100ms request='RDMA write' status=10 vendor_syndrome=136"
	olderKernel := localClient
	olderKernel.Adjust = func(meta *event.Meta) {
		delete(meta.Host.Devices[0].Ports[0].Counters, "req_transport_retries_exceeded")
	}
	checkRules(t, []ruleCase{
		{"retries ran out", ends{readClient.Does(sends(1000, 0, oneSend), steps(1900, "local_ack_timeout_err"), gaveUp, "2051ms qp_destroy", steps(2100, "req_cqe_error"))},
			"client retry-exceeded confirmed", "lasts 1100ms|vendor syndrome 129 (0x81), for the send between QP 17 at GID|and QP 18 at GID|3 more work requests"},
		{"a sleeper", ends{readClient.Does(sleepsArmed(950, 2000), sends(1000, 0, oneSend), gaveUp, "2051ms qp_destroy")}, "client retry-exceeded confirmed", "lasts 1050ms"},
		{"a sleeper that woke before the entry was read", ends{readClient.Does(sleepsArmed(950, 1940), sends(1000, 0, oneSend), steps(1500, "local_ack_timeout_err"),
			"1945ms error_entry window_ns=2ms request=send status=12", "1946ms qp_destroy")},
			"client retry-exceeded confirmed", "lasts 990ms"},
		{"the peer closes at the same time", ends{readLocalClient.Does(badKey, steps(1000, "req_cqe_error"), "1001ms qp_destroy"), readLocalServer.Does("1002ms qp_destroy")},
			"client completion-error confirmed", "(0x88), for the RDMA write"},
		{"the peer closes while the recorder is late", ends{olderKernel.Sampled().Does(sends(1000, 0, oneSend), gaveUp, "2090ms absence window_ns=60ms",
			steps(2100, "local_ack_timeout_err"), steps(2100, "req_cqe_error"), "2150ms qp_destroy"), readLocalServer.Does("2140ms qp_destroy")},
			"client retry-exceeded confirmed", ""},
		{"the asynchronous event came first", ends{readClient.Does("950ms async code=IBV_EVENT_QP_FATAL qpn=17", badKey)}, "client completion-error confirmed", "(0x88)"},
		{"flushes after a disconnect", ends{readClient.Does("950ms qp_attr state=ERR", "1000ms error_entry window_ns=100ms request=receive status=5")}, "", ""},
	})
}

func TestAMissedWakeupIsReadFromTheCQ(t *testing.T) {
	const event = "500ms notify"
	thenHolds := func(armed, fields string) string {
		return tracetest.From(600, "completion_queue motion=still armed="+armed) + entries(1200, 0, message+" armed="+armed+fields)
	}
	checkRules(t, []ruleCase{
		{"not armed again", ends{readClient.Does(event, hangs(1000, 3000), thenHolds("no", ""))}, "client missed-wakeup confirmed ongoing", "not armed again|1 completion in the CQ, not armed"},
		{"never armed", ends{readClient.Does(hangs(1000, 3000), thenHolds("unknown", ""))}, "client missed-wakeup likely ongoing", "most likely not armed"},
		{"solicited only", ends{readClient.Does(hangs(1000, 3000), thenHolds("solicited", ""))}, "client missed-wakeup confirmed ongoing", "solicited completions only"},
		{"rescued by a later message", ends{readClient.Does(event, sleeps(1000, 2000), entries(600, 1950, message+" armed=solicited"))}, "client missed-wakeup likely", ""},

		{"an empty CQ", ends{readClient.Does(sleepsArmed(1000, 2000), runEnds)}, "client peer-late likely", "ruled out: missed-wakeup"},
		{"no interrupt", ends{readClient.Does(hangs(1000, 3000), thenHolds("next", ""))}, "client event-delivery likely ongoing", "no event came"},
		{"a slow interrupt for an entry from just before the wait", ends{readClient.Does(event, sleeps(1000, 1300), entries(990, 1290, message+" armed=next"))},
			"client event-delivery likely", ""},
		{"a slow first interrupt", ends{readClient.Does(sleeps(1000, 1300), entries(1010, 1290, message+" armed=unknown"))}, "client event-delivery likely", ""},
		{"a reading that was told late", ends{readClient.Does(event, sleeps(1000, 1300), "1250ms completion_queue motion=still since_age_ns=350ms before_age_ns=400ms "+message,
			"1400ms completion_queue motion=moving before_age_ns=450ms")}, "client peer-late likely", "!ruled out: missed-wakeup"},
		{"a wait shorter than a period", ends{readClient.Does(event, sleeps(1000, 1040), entries(990, 1040, message))}, "client peer-late likely", "!ruled out: missed-wakeup"},
		{"entries lie for a while, and another thread polls them", ends{readClient.Does(sleeps(1000, 3000), entries(1100, 1300, message+" armed=unknown"))},
			"client peer-late likely", "left to polling"},
		{"the tasklet has the event", ends{readClient.Does(hangs(1000, 3000), "1210ms cq_state undelivered=1 completion_age_ns=50ms", thenHolds("no", ""))},
			"client event-delivery likely ongoing", ""},
		{"another thread polls", ends{readClient.Does(sleeps(1000, 2000), runEnds)}, "client peer-late likely", "left to polling"},
		{"a compressed CQ", ends{readClient.Does(sleeps(1000, 2000), tracetest.From(100, "completion_queue motion=unreadable why=compressed"), runEnds)},
			"client peer-late likely", "not excluded: a missed wake-up|its entries are compressed"},
	})
}

func TestCompletionsThatNobodyCollects(t *testing.T) {
	lies, away := entries(1000, 2000, message), is("asleep detail=read drives=1", 1000, 2000)
	spins := is("polling drives=1", 1000, 2000)
	ranked := readServer.Does("8us process ranked=1 rank=3")
	checkRules(t, []ruleCase{
		{"the peer spins", ends{readServer.Does(lies, away), readClient.Does(spins)}, "server not-polling confirmed; client peer-late confirmed after server", "asleep in read|was busy waiting"},
		{"the peer sleeps", ends{readServer.Does(lies, away), readClient.Does(sleepsArmed(940, 2060))}, "client peer-late confirmed after server; server not-polling confirmed", ""},
		{"the spinning peer was last looked at early", ends{readServer.Does(lies, away), readClient.Does(is("polling drives=1", 1100, 0), "2300ms activity doing=unsampled before_age_ns=900ms")},
			"server not-polling confirmed; client peer-late confirmed after server", "was busy waiting"},
		{"its thread was not sampled", ends{readServer.Does(lies), readClient.Does(spins)}, "server not-polling likely; client peer-late likely after server", "not excluded: that its thread could not run"},

		{"too short for its thread to be sampled", ends{readServer.Does(entries(1000, 1050, message)), readClient.Does(sleepsArmed(960, 1060))}, "client peer-late likely", ""},
		{"it is closing its other connections", ends{readServer.Does(lies, away, "9us cq cq=9 channel=0", "9us qp qpn=99 type=RC send_cq=9 recv_cq=9", "2050ms qp_destroy qpn=99"),
			readClient.Does(sleepsArmed(940, 2060))}, "client peer-late likely", ""},
		{"the peer computes", ends{readServer.Does(lies, away), readClient.Does(is("computing drives=1", 1000, 2000))}, "", ""},
		{"the peer's helper naps", ends{readServer.Does(lies, away), readClient.Does(is("polling naps=1", 1000, 2000))}, "", ""},
		{"the peer was not traced", ends{readServer.Does(lies, away)}, "server undetermined none", "Record the other end"},
		{"a rank whose peers were not traced", ends{ranked.Does(lies, away)}, "", ""},
		{"it was stopped", ends{readServer.Does(lies, is("stopped drives=1", 1000, 2000)), readClient.Does(spins)}, "server scheduler confirmed; client peer-late confirmed after server", "it was stopped"},
	})
}

func TestASendQueueThatStaysFull(t *testing.T) {
	const unsignalled, uncollected = "work=unknown outstanding=16 capacity=16 full=1", "work=done capacity=16 full=1"
	spins := readServer.Does(is("polling drives=1", 1000, 2000))
	checkRules(t, []ruleCase{
		{"nothing is signalled", ends{readClient.Does(sends(1000, 0, unsignalled), entries(100, 0, ""), runEnds)}, "client send-queue-full confirmed ongoing", "never drain|the queue is full"},
		{"completions are not collected", ends{readClient.Does(sends(1000, 2000, uncollected), entries(1000, 2000, "unpolled=16")), spins}, "client send-queue-full likely; server peer-late likely after client", "lay in the CQ"},

		{"a batch, and then other work", ends{readClient.Does(sends(1000, 2000, uncollected), entries(1000, 2000, "unpolled=16")), readServer}, "", ""},
		{"one short of full", ends{readClient.Does(sends(1000, 0, "work=unknown outstanding=15 capacity=16"), runEnds)}, "", ""},
		{"full behind an RNR wait", ends{readClient.Does(sends(1000, 1600, oneSend+" full=1"), steps(1000, "rnr_nak_retry_err"))}, "client rnr-retry likely", ""},
	})
}

func TestAPollerThatCannotRun(t *testing.T) {
	throttled := is("throttled detail=/job drives=1", 1000, 1700)
	const closes = "1800ms qp_destroy\n1800ms cq_destroy\n1800ms "
	paced := sends(1000, 1700, noSends)
	idles := tracetest.From(200, "activity doing=polling drives=1") + tracetest.From(1000, "activity doing=throttled drives=1") +
		tracetest.From(1800, "activity doing=polling drives=1") + sends(100, 0, noSends) + receives(100, 0, "posted=8")
	checkRules(t, []ruleCase{
		{"a quota", ends{readClient.Does(throttled, paced, entries(1000, 1700, message))}, "client scheduler confirmed", "lasts 800ms|its cgroup /job had used up|1 completion lay"},
		{"a hog", ends{readClient.Does(is("displaced detail=hog holder_tid=99 holder_policy=1 cpu=1 drives=1", 1000, 1700), paced, entries(1000, 1700, "unpolled=1"))},
			"client scheduler confirmed", "hog (tid 99, SCHED_FIFO) held CPU 1"},
		{"between a poll and a post", ends{readClient.Does(throttled, paced)}, "client scheduler likely", "traffic stopped as the thread did"},
		{"it exits as soon as it runs again", ends{readClient.Does(is("throttled drives=1", 1000, 0), entries(1000, 0, message), closes+"exit", runEnds)},
			"client scheduler confirmed", ""},
		{"it is killed while stopped", ends{readClient.Does(is("stopped drives=1", 1000, 0), entries(1000, 0, message), closes+"exit signal=9", runEnds)},
			"client scheduler confirmed ongoing", ""},
		{"every thread is stopped", ends{readClient.Does(is("stopped drives=1", 1000, 0), is("stopped tid=11 drives=1", 1000, 0), entries(1000, 0, message), runEnds)},
			"client scheduler confirmed ongoing", ""},

		{"it had nothing to do", ends{readClient.Does(idles)}, "client peer-late likely; client peer-late likely ongoing", ""},
		{"it was computing", ends{readClient.Does(throttled, sends(100, 0, noSends), entries(100, 0, "unpolled=3"))}, "", ""},
		{"a helper thread", ends{readClient.Does(is("computing drives=1", 1000, 1700), is("displaced tid=11 holder_tid=10", 1000, 1700), paced)}, "", ""},
	})
}

func TestAHangHeadsTheReport(t *testing.T) {
	r := diagnoseEnds(t, readClient.Does(sends(500, 2400, oneSend), steps(500, "rnr_nak_retry_err"), "2500ms notify", hangs(2600, 4000), entries(2650, 0, message)))
	wantPhrases(t, r.Verdict, "asleep with a completion queued")
	wantPhrases(t, r.Groups[1].Headline, "receiver not ready")
}

func TestAVerdictOnPollersSaysWhatWasRead(t *testing.T) {
	for name, c := range map[string]struct {
		job  tracetest.End
		says string
	}{
		"moving": {readClient.Does(runEnds), "No queue was seen to stand still with work to do for 200.0 ms|read every 100.0 ms|!not visible"},
		"in a GPU": {readClient.Does(tracetest.From(100, "send_queue motion=unreadable why=device-memory"), runEnds),
			"waits were not visible|error entries of 1 QP: it lies in a GPU's memory|!No queue was seen"},
		"unsignalled": {readClient.Does(sends(1000, 0, "work=unknown outstanding=2"), runEnds), "Whether unsignalled sends had finished"},
		"not sampled": {mlxClient.Does(runEnds), "waits were not visible|!No queue was seen"},
	} {
		t.Run(name, func(t *testing.T) {
			r := diagnoseEnds(t, c.job)
			wantPhrases(t, fmt.Sprint(r.Verdict, r.Coverage[0].Seen, r.Coverage[0].Unseen), c.says)
		})
	}
}
