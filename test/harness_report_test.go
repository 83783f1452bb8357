package test

import (
	"encoding/json"
	"errors"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"
)

// noiseCeiling is the longest stall that emulation causes by itself.
const noiseCeiling = 200 * time.Millisecond

var (
	// blamelessCauses accuse nothing on the host that reports them.
	blamelessCauses = []string{"peer-late", "undetermined"}
	// noiseCauses are true of a healthy program when its guest is short of CPU.
	noiseCauses = []string{"scheduler", "event-delivery", "slow-verb", "cm-slow-accept", "cm-resolve"}
)

// report is the output of report --json. It is declared apart from the
// product's own types, so that a change to the contract breaks these tests.
type report struct {
	Verdict  string         `json:"verdict"`
	Schema   int            `json:"schema"`
	Hosts    []reportHost   `json:"hosts"`
	Findings []finding      `json:"findings"`
	Latency  []stageLatency `json:"latency"`

	t   *testing.T
	raw []byte // the whole JSON, for keys beyond the contract
}

type reportHost struct {
	Name       string        `json:"name"`
	Events     int           `json:"events"`
	LostEvents int           `json:"lost_events"`
	Complete   bool          `json:"complete"`
	ClockError time.Duration `json:"clock_error_ns"`
}

type finding struct {
	ID         int           `json:"id"`
	Cause      string        `json:"cause"`
	Confidence string        `json:"confidence"`
	CausedBy   *int          `json:"caused_by"`
	Host       string        `json:"host"`
	PID        int           `json:"pid"`
	TID        int           `json:"tid"`
	Rank       *int          `json:"rank"`
	WaitsOn    []int         `json:"waits_on"`
	Subject    string        `json:"subject"`
	Comm       string        `json:"comm"`
	Call       string        `json:"call"`
	Start      time.Duration `json:"start_ns"`
	Duration   time.Duration `json:"duration_ns"`
	Ongoing    bool          `json:"ongoing"`
	Summary    string        `json:"summary"`
	Evidence   []string      `json:"evidence"`
	Advice     string        `json:"advice"`

	Estimated   bool     `json:"estimated"`
	NotExcluded []string `json:"not_excluded"`
	Stack       []frame  `json:"stack"`

	// modelsPace marks a control verb that was slow on the software ConnectX. The host serves its
	// firmware commands, so the finding is true, and its length says only how busy the host is.
	modelsPace bool
}

type frame struct {
	Function string `json:"function"`
	File     string `json:"file"`
	Line     int    `json:"line"`
}

type stageLatency struct {
	Stage  string        `json:"stage"`
	Driver string        `json:"driver"`
	Count  int           `json:"count"`
	P50    time.Duration `json:"p50_ns"`
	P99    time.Duration `json:"p99_ns"`
	P999   time.Duration `json:"p999_ns"`
	Max    time.Duration `json:"max_ns"`
}

type hostResult struct {
	Stdout, Stderr string
	Status         int
}

// onHost runs rdmatrace on the host, in the case's folder. It is for the
// commands that only read traces: probes are loaded in guests alone.
func (g *guest) onHost(arguments ...string) hostResult {
	g.t.Helper()
	rdmatrace, err := buildRdmatrace()
	if err != nil {
		g.t.Fatal(err)
	}
	var stdout, stderr strings.Builder
	cmd := exec.Command(rdmatrace, arguments...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = g.dir, &stdout, &stderr
	var exit *exec.ExitError
	if err := cmd.Run(); err != nil && !errors.As(err, &exit) {
		g.t.Fatal(err)
	}
	return hostResult{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// report analyses traces of the case's folder on the host. Flags may come before
// the files. If the case fails, the text report is printed.
func (g *guest) report(arguments ...string) *report {
	g.t.Helper()
	result := g.onHost(append([]string{"report", "--json"}, arguments...)...)
	if result.Status != 0 {
		g.t.Fatalf("report --json %v: status %d: %s", arguments, result.Status, result.Stderr)
	}
	g.t.Cleanup(func() {
		if g.t.Failed() {
			g.t.Logf("report %v:\n%s", arguments, g.onHost(append([]string{"report"}, arguments...)...).Stdout)
		}
	})
	r := &report{t: g.t, raw: []byte(result.Stdout)}
	if err := json.Unmarshal(r.raw, r); err != nil {
		g.t.Fatalf("report --json %v: %v\n%s", arguments, err, r.raw)
	}
	r.checkContract()
	for i, f := range r.Findings {
		inControlVerb := strings.HasPrefix(f.Call, "ibv_") && f.Call != "ibv_get_cq_event" && f.Call != "ibv_poll_cq"
		onlySlow := f.Cause == "scheduler" || f.Cause == "slow-verb" && !strings.Contains(f.words(), "It failed with")
		r.Findings[i].modelsPace = g.Device() == "mlx5_0" && inControlVerb && onlySlow
	}
	return r
}

func (r *report) checkContract() {
	r.t.Helper()
	if r.Schema != 1 || len(r.Hosts) == 0 {
		r.t.Errorf("schema %d with %d hosts, want schema 1 and a host", r.Schema, len(r.Hosts))
	}
	for i, f := range r.Findings {
		switch {
		case f.ID != i+1:
			r.t.Errorf("finding %d has id %d", i+1, f.ID)
		case !slices.Contains([]string{"confirmed", "likely", "none"}, f.Confidence):
			r.t.Errorf("finding %d has confidence %q", f.ID, f.Confidence)
		case f.CausedBy != nil && (*f.CausedBy < 1 || *f.CausedBy > len(r.Findings) || *f.CausedBy == f.ID):
			r.t.Errorf("finding %d is caused by %d, which is no other finding", f.ID, *f.CausedBy)
		}
	}
}

// byLuck is the confidence of a cause that is confirmed only if a reading happens to fall into a short time.
const byLuck = "likely or confirmed"

func (f finding) is(cause, confidence string) bool {
	return f.Cause == cause && slices.Contains(strings.Split(confidence, " or "), f.Confidence)
}

func (r *report) where(keep func(finding) bool) []finding {
	return slices.DeleteFunc(slices.Clone(r.Findings), func(f finding) bool { return !keep(f) })
}

// withCause returns the findings of one cause, however short.
func (r *report) withCause(cause string) []finding {
	return r.where(func(f finding) bool { return f.Cause == cause })
}

// stalls returns the findings too long to be emulation noise.
func (r *report) stalls() []finding {
	return r.where(func(f finding) bool { return f.Duration > noiseCeiling && !f.modelsPace })
}

// wantFindings returns the findings with this cause and confidence, however
// short, and ends the case if there is none.
func (r *report) wantFindings(cause, confidence string) []finding {
	r.t.Helper()
	return r.wantSome(r.withCause(cause), cause, confidence, "finding")
}

// wantStalls is wantFindings for those longer than noiseCeiling.
func (r *report) wantStalls(cause, confidence string) []finding {
	r.t.Helper()
	return r.wantSome(r.stalls(), cause, confidence, "stall over "+noiseCeiling.String())
}

func (r *report) wantSome(findings []finding, cause, confidence, what string) []finding {
	r.t.Helper()
	findings = slices.DeleteFunc(findings, func(f finding) bool { return !f.is(cause, confidence) })
	if len(findings) == 0 {
		r.t.Fatalf("no %s is %s (%s)", what, cause, confidence)
	}
	return findings
}

// wantNoAccusation fails the case if the report blames anything but the given
// causes. With none given it is the check of a healthy run.
func (r *report) wantNoAccusation(except ...string) {
	r.t.Helper()
	for _, f := range r.Findings {
		noise := f.modelsPace || f.Duration <= noiseCeiling && slices.Contains(noiseCauses, f.Cause)
		// The test programs' servers do sleep on a request, which is seen or not as the samples fall.
		lateServer := f.Cause == "straggler" && f.Comm == "server"
		if !noise && !lateServer && !slices.Contains(blamelessCauses, f.Cause) && !slices.Contains(except, f.Cause) {
			r.t.Errorf("finding %d blames %s (%s, %v): %s", f.ID, f.Cause, f.Confidence, f.Duration, f.Summary)
		}
	}
}

// wantComplete fails the case if a trace is empty, was cut short or lost events.
func (r *report) wantComplete() {
	r.t.Helper()
	for _, host := range r.Hosts {
		if !host.Complete || host.Events == 0 || host.LostEvents != 0 {
			r.t.Errorf("trace of %s: complete %t, %d events, %d lost", host.Name, host.Complete, host.Events, host.LostEvents)
		}
	}
}

// stage returns one row of the latency table, with a count of 0 if there is none.
func (r *report) stage(stage, driver string) stageLatency {
	for _, row := range r.Latency {
		if row.Stage == stage && row.Driver == driver {
			return row
		}
	}
	return stageLatency{Stage: stage, Driver: driver}
}
