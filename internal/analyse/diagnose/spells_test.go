package diagnose

import (
	"fmt"
	"testing"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/lab/tracetest"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// These fixtures are a watch's, whose detailed probes are attached only in spells.

func inWatch(e tracetest.End) tracetest.End {
	e.Adjust = func(meta *event.Meta) {
		meta.Segment, meta.Stall = &event.Segment{Spells: true}, int64(250*time.Millisecond)
	}
	return e.Sampled()
}

func spell(from, to int) string {
	return fmt.Sprintf("%dms detail attached=1\n%dms detail\n", from, to)
}

// foundAsleep is a wait that only looks at the thread have shown. It is not over if to is 0.
func foundAsleep(from, to int) string {
	lines := fmt.Sprintf("%dms waiting age_ns=300ms flags=%d\n", from+300, event.WaitSampled)
	if to != 0 {
		lines += fmt.Sprintf("%dms wait duration_ns=%dms flags=%d\n", to, to-from, event.WaitSampled)
	}
	return lines
}

func TestSilenceBetweenSpellsIsNoEvidence(t *testing.T) {
	mlx := inWatch(mlxClient).Does(runEnds)
	timeouts := is("asleep drives=1 on_rdma=1", 1000, 0)
	checkRules(t, []ruleCase{
		{"an idle sleeper", ends{mlx.Does(foundAsleep(1000, 2000), entries(1000, 1900, "armed=next"))},
			"client peer-late likely estimated", "!ruled out: scheduler|!ruled out: event-delivery"},
		{"the same in a spell", ends{mlx.Does(spell(500, 2500), sleepsArmed(1000, 2000))}, "client peer-late likely", "ruled out: scheduler"},
		{"a sleeper whose CQ was not read", ends{mlx.Does(foundAsleep(1000, 2000), "500ms completion_queue motion=unreadable")},
			"client undetermined none estimated", "detailed probes were not attached"},
		{"a missed wake-up", ends{mlx.Does(foundAsleep(1000, 0), entries(1100, 0, message+" armed=no"))}, "client missed-wakeup confirmed estimated ongoing", ""},
		{"a sleep that timeouts keep breaking is no neglect", ends{mlx.Does(timeouts, entries(1000, 0, message))},
			"client undetermined none ongoing", "missed wake-up|detailed probes were not attached|!No thread slept"},
		{"a sleep on something else is", ends{mlx.Does(is("asleep drives=1", 1000, 0), entries(1000, 0, message))}, "client undetermined none ongoing", "left a message"},
	})
}

func TestARetryIsOneFindingWhereverASpellCutsIt(t *testing.T) {
	const (
		nak    = "%dms transport step=rnr-nak-received psn=5 backoff_ns=655ms\n"
		resent = "%dms transport step=resent psn=5\n"
	)
	counted := inWatch(client).Does(sends(1000, 2300, oneSend), steps(1050, "rcvd_rnr_err"), steps(1700, "rcvd_rnr_err"), runEnds)
	beside := tracetest.End{Comm: "beside", Driver: "rxe", Host: 1, N: 3, PeerHost: 9, PeerN: 9}
	first, second := fmt.Sprintf(nak, 970), fmt.Sprintf(resent+nak, 1626, 1627)
	end := fmt.Sprintf(resent, 2283) + "2284ms transport step=recovered psn=5"
	checkRules(t, []ruleCase{
		{"no spell", ends{counted}, "client rnr-retry likely", "lasts 1400ms"},
		{"the spell begins in it", ends{counted.Does(spell(1300, 2900), second, end)}, "client rnr-retry likely", "lasts 1400ms"},
		{"the spell ends in it", ends{counted.Does(spell(500, 1800), first, second)}, "client rnr-retry likely", "lasts 1400ms"},
		{"a sleeper beside it is not blamed by the port's counter", ends{counted.Does(spell(500, 2900), first, second, end),
			inWatch(beside).Does(sleepsArmed(1040, 1720))}, "client rnr-retry confirmed; beside peer-late likely", ""},
		{"the spell holds it", ends{counted.Does(spell(500, 2900), first, second, end)}, "client rnr-retry confirmed", "lasts 1314ms"},
	})
}
