package diagnose

import (
	"slices"
	"strings"
	"testing"
)

func TestALossSpoilsOnlyWhatItTouches(t *testing.T) {
	refused, late := client.Does(sleeps(100, 756), backsOff), client.Does(sleeps(100, 756))
	lost := func(fields string) string {
		return "500ms lost count=3 reason='probe skipped' window_ns=100ms " + fields
	}
	const tableFull = "50ms lost count=1 reason='table full' pid="
	checkRules(t, []ruleCase{
		{"another process", ends{late.Does(lost("pid=99"))}, "client peer-late likely", "ruled out: rnr-retry"},
		{"another process's full table", ends{late.Does(tableFull + "99")}, "client peer-late likely", "ruled out: rnr-retry"},
		{"another driver", ends{refused.Does(lost("probes=mlx5"))}, "client rnr-retry confirmed", "ruled out: retransmit"},
		{"probes that have no bearing", ends{late.Does(lost("probes=connections"))}, "client peer-late likely", ""},

		{"its own full table", ends{late.Does(tableFull + "10")}, "client undetermined none", "table full"},
		{"a NAK that was skipped", ends{client.Does(sleeps(100, 2250), timesOut, lost("probes=rxe"))}, "client retransmit likely",
			"not excluded: rnr-retry, since events were lost"},
		{"a NAK just before the wait", ends{client.Does(sleeps(501, 1156), lost("probes=rxe"))}, "client undetermined none", "!ruled out: rnr-retry"},
	})
}

func TestARecorderThatWasStopped(t *testing.T) {
	unwatched := client.Does("756ms notify", "+50us wait duration_ns=656ms notify_age_ns=50us wake_age_ns=40us")
	checkRules(t, []ruleCase{
		{"throughout a wait", ends{unwatched.Does("800ms absence window_ns=750ms"), server.Does(sendsLate)},
			"client undetermined none", "The recorder itself did not run|!No fault was seen|not excluded: missed-wakeup"},

		{"for a moment", ends{client.Does(sleeps(100, 756), "111ms cq_state armed=next", "300ms absence window_ns=40ms")},
			"client peer-late likely", "ruled out: missed-wakeup"},
		{"again and again", ends{client.Does(sleeps(100, 756), "111ms cq_state armed=next", "400ms absence window_ns=280ms", "700ms absence window_ns=280ms")},
			"client peer-late likely", "ruled out: missed-wakeup"},
		{"while the probes saw the cause", ends{unwatched.Does(backsOff, "800ms absence window_ns=750ms")}, "client rnr-retry confirmed", "!ruled out: missed-wakeup"},
	})
}

func TestCoverageOwnsUpToTurns(t *testing.T) {
	const turns = "1s note topic=queues-took-turns note='about 2s apart'\n2s note topic=queues-took-turns note='about 8s apart'"
	says := func(lines string) string {
		c := diagnoseEnds(t, readClient.Does(lines, "3s sample")).Coverage[0]
		return strings.Join(slices.Concat(c.Seen, c.Unseen), "\n")
	}
	wantPhrases(t, says(turns), "every 100.0 ms while in use|about 8s apart|!about 2s apart")
	wantPhrases(t, says(""), "every 100.0 ms, which|!while in use")
}

func TestAQueueThatMovedBetweenItsTurns(t *testing.T) {
	const turns, seenLate = "50ms note topic=queues-took-turns note=apart", "2500ms send_queue motion=moving before_age_ns=2s"
	const seenAtOnce, cqSeenLate = "2500ms send_queue motion=moving before_age_ns=100ms", "2500ms completion_queue motion=moving before_age_ns=2s"
	idle, armed := sends(100, 0, noSends), entries(100, 0, "armed=next")
	verdict := func(lines ...string) string { return diagnoseEnds(t, readClient.Does(lines...)).Verdict }
	wantPhrases(t, verdict(turns, idle, seenLate, runEnds), "No queue was seen|a stop of up to 2.00 s may have been missed")
	wantPhrases(t, verdict(turns, idle, seenAtOnce, runEnds), "No queue was seen|!missed")
	wantPhrases(t, verdict(turns, idle, runEnds), "No queue was seen|!missed")

	sleeper := readClient.Does(turns, idle, armed, sleeps(1000, 1600), runEnds)
	timesOut := "1ms qp_attr timeout=14\n" + steps(1500, "local_ack_timeout_err")
	checkRules(t, []ruleCase{
		{"its CQ", ends{sleeper.Does(cqSeenLate)}, "client peer-late likely", "not excluded: a missed wake-up|!ruled out: missed-wakeup"},
		{"its sends, beside a timeout", ends{sleeper.Does(seenLate, timesOut)}, "client retransmit likely", "!ruled out: retransmit"},
		{"read in time, beside another's timeout", ends{sleeper.Does(seenAtOnce, timesOut)}, "client peer-late likely", "ruled out: missed-wakeup"},
	})
}

func TestLateReadings(t *testing.T) {
	waiter := mlxClient.Does(sleeps(2000, 2656))
	checkRules(t, []ruleCase{
		{"that found a step", ends{waiter.Does("6s counter delta=1 previous_age_ns=5s name=rnr_nak_retry_err")},
			"client rnr-retry likely estimated; client undetermined none", "read too late to say when"},
		{"that found none", ends{waiter.Does("6s sample")}, "client peer-late likely", "ruled out: rnr-retry"},
	})
}

func TestQPsOutsideVerbs(t *testing.T) {
	const (
		hidden = "1ms note topic=data-path-hidden note='pid 10 uses DEVX'"
		some   = "2ms note topic=some-qps-hidden note='pid 10 also has DEVX QPs'"
		// helper is a second thread, whose event loop serves a UD QP.
		helper = `
			8us cq cq=5 channel=5
			8us thread tid=11 comm=async
			9us qp qpn=30 type=UD send_cq=5 recv_cq=5
			110ms waiting tid=11 verb=epoll_wait channel=5 age_ns=10ms
			5s sample`
	)
	checkRules(t, []ruleCase{
		{"flat counters do not clear them", ends{mlxClient.Does(some, sleeps(100, 756))}, "client undetermined none", "also has DEVX QPs|!ruled out: rnr-retry"},
		{"a library's helper beside DEVX", ends{mlxClient.Does(hidden, helper)}, "", ""},
		{"the same beside a poller", ends{mlxClient.Does(helper)}, "", ""},

		{"the same thread in a program that has only datagrams", ends{mlxClient.Does("3us qp type=UD", helper)}, "async peer-late likely ongoing", ""},
	})
	for fixture, want := range map[string]string{
		hidden + "\n" + helper: "data path not visible",
		hidden + "\n" + some:   "other QPs were not visible",
		helper + "\n6s wait tid=11 verb=epoll_wait channel=5 duration_ns=5900ms": "waits were not visible on 1 QP",
	} {
		wantPhrases(t, diagnoseEnds(t, mlxClient.Does(fixture)).Verdict, want)
	}
}

func TestADeviceThatIsRemoved(t *testing.T) {
	const goes = "490ms qp_destroy\n491ms cq_destroy\n520ms device_removed window_ns=100ms"
	checkRules(t, []ruleCase{
		{"under a sleeper", ends{mlxClient.Does(hangs(100, 900), goes)}, "client async-error confirmed ongoing", "mlx5_0 was removed while client|!No QP"},
		{"under a poller", ends{mlxClient.Does(goes)}, "client async-error confirmed", "was removed"},
		{"after its driver's event", ends{mlxClient.Does("480ms async code=IBV_EVENT_DEVICE_FATAL", goes)}, "client async-error confirmed", "IBV_EVENT_DEVICE_FATAL"},

		{"after the program is done with it", ends{mlxClient.Does("90ms qp_destroy", "520ms device_removed window_ns=100ms")}, "", ""},
	})
}

func TestADetachedProbeSpoilsOnlyLaterWaits(t *testing.T) {
	unarmed := mlxClient.Does("0 note topic=calls-seen", "3ms poster", hangs(100, 1100), "1200ms exit")
	checkRules(t, []ruleCase{
		{"afterwards", ends{unarmed.Does("2s note topic=calls-unseen pid=0")}, "client missed-wakeup likely ongoing", "never armed"},
		{"in another process", ends{unarmed.Does("50ms note topic=calls-unseen pid=99")}, "client missed-wakeup likely ongoing", ""},
		{"before, with the peer's post in the trace", ends{unarmed.Does("50ms note topic=calls-unseen"), mlxServer.Does("120ms call op=ibv_post_send value=1")},
			"client undetermined none ongoing", "posted a message|!had not yet sent"},
	})
}
