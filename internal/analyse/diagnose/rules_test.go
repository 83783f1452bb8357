package diagnose

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/analyse/rules"
	"github.com/rdmatrace/rdmatrace/internal/lab/tracetest"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// The ends that fixtures are about. Times are in milliseconds.
var (
	client, server           = tracetest.Connect("rxe")
	hfiClient, hfiServer     = tracetest.Connect("hfi1")
	mlxClient, mlxServer     = tracetest.Connect("mlx5")
	localClient, localServer = tracetest.Loopback("mlx5")
	// neighbour shares mlxClient's port, and is connected to a host that was not traced.
	neighbour = tracetest.End{Comm: "neighbour", Driver: "mlx5", Host: 1, N: 3, PeerHost: 9, PeerN: 9}

	sleeps, hangs, steps = tracetest.Sleeps, tracetest.Hangs, tracetest.Counts
)

const eventsLost = "500ms lost count=3 reason='ring buffer full' window_ns=100ms"

type ends = []tracetest.End

// ruleCase is a job, and all of its findings.
type ruleCase struct {
	name string
	job  ends
	// want reads like "client rnr-retry confirmed; server peer-late confirmed after client".
	want string
	// says has phrases that the findings must hold, with "|" between. One that begins with "!" they must not.
	says string
}

func diagnoseEnds(t *testing.T, job ...tracetest.End) *Report {
	t.Helper()
	return diagnoseEveryWay(t, tracetest.Record(t, job...)...)
}

func diagnoseFixture(t *testing.T, meta event.Meta, fixture string) *Report {
	t.Helper()
	return diagnoseEveryWay(t, tracetest.Recording{Meta: meta, Events: tracetest.Events(t, fixture)})
}

func inBrief(f *Finding) string {
	brief := fmt.Sprint(f.Comm, " ", f.Cause, " ", f.Confidence)
	if f.PID == 0 && f.Kind != model.OfKernelClient {
		brief = "nobody" + brief
	}
	if f.Estimated {
		brief += " estimated"
	}
	if f.Ongoing {
		brief += " ongoing"
	}
	if f.CausedBy != nil {
		brief += " after " + f.CausedBy.Comm
	}
	return brief
}

func inFull(f *Finding) string {
	lines := slices.Concat([]string{fmt.Sprintf("lasts %dms", f.Duration.Milliseconds()), "title: " + f.Title(), f.Summary, f.Advice}, f.Evidence)
	for _, cause := range f.RuledOut {
		lines = append(lines, "ruled out: "+cause)
	}
	for _, cause := range f.NotExcluded {
		lines = append(lines, "not excluded: "+cause)
	}
	return strings.Join(lines, "\n") + "\n"
}

func wantPhrases(t *testing.T, text, phrases string) {
	t.Helper()
	for phrase := range strings.SplitSeq(phrases, "|") {
		if bare, banned := strings.CutPrefix(phrase, "!"); strings.Contains(text, bare) == banned {
			t.Errorf("want %q of:\n%s", phrase, text)
		}
	}
}

func checkRules(t *testing.T, cases []ruleCase) {
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			var briefs []string
			var text string
			for _, f := range diagnoseEnds(t, c.job...).Findings {
				briefs, text = append(briefs, inBrief(f)), text+inFull(f)
				if f.Summary == "" || f.Advice == "" || len(f.Evidence) == 0 || len(f.Facts) == 0 || (f.Cause == rules.Undetermined) != (f.Confidence == None) {
					t.Errorf("finding %d is not whole: %+v", f.ID, f)
				}
			}
			if got := strings.Join(briefs, "; "); got != c.want {
				t.Fatalf("got  %s\nwant %s\n%s", got, c.want, text)
			}
			// "%!" is what a format with wrong arguments leaves.
			wantPhrases(t, text, c.says+"|!%!")
		})
	}
}
