package diagnose

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/analyse/rules"
	"github.com/rdmatrace/rdmatrace/internal/lab/tracetest"
)

// A run is one line of a corpus's truth: a test program, its processes, and what it was made to do.
type run struct {
	command string
	pids    []string
	// want reads like "rnr-retry likely". It is empty for a healthy twin.
	want []string
}

// shortestFault is how long the test programs' stalls last at least. Shorter ones of these causes are true of any busy guest.
const shortestFault = 400 * time.Millisecond

var noiseCauses = []rules.Cause{rules.Scheduler, rules.EventDelivery, rules.SlowVerb, rules.CMSlowAccept, rules.CMResolve}

func readTruth(t *testing.T, path string) (runs []run) {
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(text)) {
		if columns := strings.Split(line, "|"); len(columns) == 3 {
			want := strings.FieldsFunc(columns[1], func(r rune) bool { return r == ',' })
			for i := range want {
				want[i] = strings.TrimSpace(want[i])
			}
			runs = append(runs, run{strings.TrimSpace(columns[2]), strings.Fields(columns[0]), slices.DeleteFunc(want, func(w string) bool { return w == "" })})
		} else if !strings.HasPrefix(line, "#") {
			t.Fatalf("%s: want PIDS | FINDINGS | COMMAND, got %s", path, line)
		}
	}
	return runs
}

// TestCorpus judges real recordings, whose faults are known since the programs were made to have them.
func TestCorpus(t *testing.T) {
	traces, _ := filepath.Glob("testdata/corpus/*.rdt")
	unshown := rules.Causes()
	for _, path := range traces {
		runs := readTruth(t, strings.TrimSuffix(path, ".rdt")+".txt")
		unshown = slices.DeleteFunc(unshown, func(cause rules.Cause) bool {
			return slices.ContainsFunc(runs, func(r run) bool {
				return slices.ContainsFunc(r.want, func(want string) bool { return strings.HasPrefix(want, string(cause)+" ") })
			})
		})
		t.Run(filepath.Base(path), func(t *testing.T) {
			t.Parallel()
			report := diagnoseEveryWay(t, tracetest.Load(t, path))
			for _, r := range runs {
				r.judge(t, report)
			}
			for _, f := range report.Findings {
				if f.PID == 0 && f.Kind != model.OfKernelClient || f.Summary == "" || f.Advice == "" || strings.Contains(inFull(f), "%!") {
					t.Errorf("finding %d is not whole:\n%s", f.ID, inFull(f))
				}
				for _, known := range f.Facts {
					if other, is := known.(OtherCause); is && slices.Contains(rulings(f), other.Cause) {
						t.Errorf("finding %d rules out a cause that overlaps it:\n%s", f.ID, inFull(f))
					}
				}
			}
		})
	}
	if len(unshown) > 0 {
		t.Errorf("the corpus has no recording of %v", unshown)
	}
}

func (r run) judge(t *testing.T, report *Report) {
	missing := slices.Clone(r.want)
	for _, f := range report.Findings {
		noise := f.Duration < shortestFault && (slices.Contains(noiseCauses, f.Cause) || f.rule.Class < rules.Fault)
		if noise || !slices.Contains(r.pids, fmt.Sprint(f.PID)) {
			continue
		}
		got := fmt.Sprint(f.Cause, " ", f.Confidence)
		missing = slices.DeleteFunc(missing, func(want string) bool { return want == got })
		if f.rule.Class >= rules.Fault && !slices.Contains(r.want, got) {
			t.Errorf("%s: want %q, and got:\n%s", r.command, r.want, inFull(f))
		}
	}
	if len(missing) > 0 {
		t.Errorf("%s: no finding is %q", r.command, missing)
	}
}
