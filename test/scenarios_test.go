package test

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// A scenario is one run of a test program, and what the report must say of it. It may blame nothing else.
type scenario struct {
	command string
	want    []verdict
	// readings, if set, checks the events of its queues in place of its findings.
	readings func(readings)
}

// A verdict describes findings. Only failures count however short they are.
type verdict struct {
	// role names the process: client, server or relay. "any" is each of them.
	role, cause, confidence string
	// count is how many there must be, if not one. Where it is optional, there may be none.
	count    int
	optional bool
	// repeats asks for two or more.
	repeats bool
	// brief allows any number of findings that are too short to be stalls.
	brief   bool
	ongoing bool
	// The rest is checked if it is set. causedBy is the role whose finding is the root.
	call, causedBy string
	// words are in the summary, the evidence, the advice or what is not excluded.
	words []string
	// source is a file that the stack must reach, with a line.
	source string
}

var failureCauses = []string{"retry-exceeded", "rnr-exceeded", "completion-error", "cq-overrun", "async-error", "verb-failed"}

func play(command string, want ...verdict) scenario { return scenario{command: command, want: want} }

func confirmed(cause string, words ...string) verdict {
	return verdict{role: "client", cause: cause, confidence: "confirmed", words: words}
}

func likely(cause string, words ...string) verdict {
	return verdict{role: "client", cause: cause, confidence: "likely", words: words}
}

func named(cause string, words ...string) verdict {
	return verdict{role: "client", cause: cause, confidence: byLuck, words: words}
}

func undetermined(words ...string) verdict {
	return verdict{role: "client", cause: "undetermined", confidence: "none", words: words}
}

func (v verdict) of(role string) verdict    { v.role = role; return v }
func (v verdict) in(call string) verdict    { v.call = call; return v }
func (v verdict) after(role string) verdict { v.causedBy = role; return v }
func (v verdict) from(file string) verdict  { v.source = file; return v }
func (v verdict) times(n int) verdict       { v.count = n; return v }
func (v verdict) often() verdict            { v.repeats = true; return v }
func (v verdict) perhaps() verdict          { v.optional = true; return v }
func (v verdict) short() verdict            { v.brief = true; return v }
func (v verdict) hung() verdict             { v.ongoing = true; return v }

// playScenarios runs them in turn, in one recording named t.rdt, and judges each in a subtest.
func playScenarios(t *testing.T, g *guest, flags string, scenarios []scenario) *report {
	t.Helper()
	var script strings.Builder
	for i, s := range scenarios {
		fmt.Fprintf(&script, "%s >%d.out 2>&1; echo status=$? >>%[2]d.out\n", s.command, i)
	}
	if err := os.WriteFile(g.path("scenarios.sh"), []byte(script.String()), 0o644); err != nil {
		t.Fatal(err)
	}
	g.timeout = 6 * time.Minute
	g.run("rdmatrace record -o t.rdt " + flags + " -- sh scenarios.sh 2>record.log")
	r := g.report("t.rdt")
	r.wantComplete()
	for i, s := range scenarios {
		output := g.read(fmt.Sprintf("%d.out", i))
		t.Run(s.command, func(t *testing.T) {
			if s.readings != nil {
				s.readings(g.readingsOf(t, "t.rdt", output))
			} else {
				s.judge(t, r, output)
			}
		})
	}
	for _, f := range r.where(func(f finding) bool { return f.PID == 0 }) {
		t.Errorf("finding %d (%s) names no process: %s", f.ID, f.Cause, f.Summary)
	}
	return r
}

var pidFact = regexp.MustCompile(`(?m)^(\w+)\.pid=(\d+)$`)

func (s scenario) judge(t *testing.T, r *report, output string) {
	if !strings.HasSuffix(output, "status=0\n") {
		t.Fatalf("the program did not see its fault:\n%s", output)
	}
	roles := map[int]string{}
	for _, match := range pidFact.FindAllStringSubmatch(output, -1) {
		pid, _ := strconv.Atoi(match[2])
		roles[pid] = match[1]
	}
	own := &report{t: t, Findings: r.where(func(f finding) bool { return roles[f.PID] != "" })}
	defer func() {
		if t.Failed() {
			for _, f := range own.stalls() {
				t.Logf("%s has %+v", roles[f.PID], f)
			}
		}
	}()
	var expected []int
	var brief []string
	for _, v := range s.want {
		if v.brief {
			brief = append(brief, v.cause)
			continue
		}
		found := own.where(func(f finding) bool { return v.fits(f, roles[f.PID]) })
		if !v.allows(len(found)) {
			t.Errorf("%d findings fit %+v", len(found), v)
		}
		for _, f := range found {
			expected = append(expected, f.ID)
			if v.causedBy != "" && (f.CausedBy == nil || roles[r.Findings[*f.CausedBy-1].PID] != v.causedBy) {
				t.Errorf("finding %d does not point at one of the %s's", f.ID, v.causedBy)
			}
			v.checkDetails(t, f)
		}
	}
	rest := &report{t: t, Findings: own.where(func(f finding) bool {
		return !slices.Contains(expected, f.ID) && (f.Duration > noiseCeiling || !slices.Contains(brief, f.Cause))
	})}
	rest.wantNoAccusation()
}

func (v verdict) allows(count int) bool {
	if v.repeats {
		return count >= 2
	}
	return count == max(v.count, 1) || v.optional && count == 0
}

func (v verdict) fits(f finding, role string) bool {
	return (v.role == role || v.role == "any") && f.is(v.cause, v.confidence) &&
		!f.modelsPace && (v.call == "" || f.Call == v.call) && (f.Duration > noiseCeiling || slices.Contains(failureCauses, f.Cause))
}

func (v verdict) checkDetails(t *testing.T, f finding) {
	t.Helper()
	if f.Ongoing != v.ongoing || f.Estimated {
		t.Errorf("finding %d: ongoing %t, estimated %t; want %+v", f.ID, f.Ongoing, f.Estimated, v)
	}
	wantContains(t, strings.Join(append([]string{f.words(), f.Advice}, f.NotExcluded...), "\n"), v.words...)
	inSource := func(at frame) bool { return strings.HasSuffix(at.File, v.source) && at.Line > 0 && at.Function != "" }
	if v.source != "" && !slices.ContainsFunc(f.Stack, inSource) {
		t.Errorf("the stack of finding %d has no line of %s: %+v", f.ID, v.source, f.Stack)
	}
}

// addDelayedLink gives the client and the server a device each, 2 ms apart, and returns the options for that.
func addDelayedLink(t *testing.T, g *guest) string {
	script, err := os.ReadFile("programs/delayed-link.sh")
	if err == nil {
		err = os.WriteFile(g.path("delayed-link.sh"), script, 0o644)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { g.run(`rdma link delete near0; rdma link delete far0; ip link delete veth-near0`) })
	g.run(`sh delayed-link.sh`)
	return " -d near0 --server-device far0"
}
