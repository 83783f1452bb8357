//go:build linux && (amd64 || arm64)

package threads

import (
	"fmt"
	"strings"
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// epoch is the time of a script's first reading.
const epoch = 1000 * period

// play makes a reading in each period: p polls, c computes, a and b sleep in two places, and T is throttled
// since the start of its run. It gives the changes, each with the period that it is dated from.
func play(h *history, script string) (told []string) {
	states := map[byte]state{
		'p': {doing: event.Polling}, 'c': {doing: event.Computing}, 'T': {doing: event.Throttled},
		'a': {doing: event.Asleep, place: sleepPlace{pc: 1}}, 'b': {doing: event.Asleep, place: sleepPlace{pc: 2}},
	}
	for i := range len(script) {
		at := epoch + int64(i)*period
		r := reading{state: states[script[i]], from: at, to: at + tick}
		if script[i] == 'T' {
			r.from, r.unbroken, r.exact = epoch+int64(len(strings.TrimRight(script[:i], "T")))*period, true, true
		}
		if next, changed := h.observe(r); changed {
			told = append(told, fmt.Sprint(next.doing, "@", (next.since-epoch)/period))
		}
	}
	return told
}

func TestStatesAreToldOnceReadingsAgree(t *testing.T) {
	for script, want := range map[string]string{
		"p":          "",
		"pppppp":     "polling@0",
		"ppcppapp":   "polling@0",
		"ppccc":      "polling@0 computing@2",
		"aabbaa":     "asleep@0 asleep@2 asleep@4",
		"ppTpp":      "polling@0 throttled@2 polling@3",
		"ppcacacaca": "polling@0 running@2",
		"ppabababab": "polling@0 asleep@2",
		"ppcacacpp":  "polling@0 running@2 polling@7",
	} {
		if got := strings.Join(play(&history{}, script), " "); got != want {
			t.Errorf("%s: got %q, want %q", script, got, want)
		}
	}
}

func TestARestlessThreadDoesNotFloodTheTrace(t *testing.T) {
	const hour = 36000
	told := play(&history{}, strings.Repeat("aaaccc", hour/6)+strings.Repeat("b", 200))
	if most := freeChanges + 2*hour*period/forgetChange; int64(len(told)) > most {
		t.Errorf("%d changes in an hour, want at most %d", len(told), most)
	}
	if last := told[len(told)-1]; last != fmt.Sprint("asleep@", hour) {
		t.Errorf("its last sleep is told as %s", last)
	}
}

func TestAStateNeverBeginsBeforeTheLastEnded(t *testing.T) {
	var h history
	play(&h, "pp")
	end := epoch + 5*period
	if _, sampled := h.stop(end); !sampled {
		t.Fatal("there was no state to end")
	}
	if _, sampled := h.stop(end + 1); sampled {
		t.Error("it ended twice")
	}
	next, changed := h.observe(reading{state: state{doing: event.Stopped}, from: epoch, to: end + period, unbroken: true, exact: true})
	if !changed || next.since <= end || next.before > next.since {
		t.Errorf("got %+v, %t, after an end at %d", next, changed, end)
	}
}
