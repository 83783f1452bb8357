package test

import (
	"encoding/json"
	"regexp"
	"strconv"
	"strings"
)

// recorderFunctions lets a script record in the background. attach_recorder NAME FLAGS... writes
// NAME.rdt and NAME.log, and leaves its pid in $NAME; stop_recorder NAME ends it.
const recorderFunctions = `
	attach_recorder() {
		local name=$1; shift
		rdmatrace record -o $name.rdt "$@" 2>$name.log &
		declare -g $name=$!
		until grep -qs recording $name.log; do kill -0 $! || { cat $name.log; return 1; }; nap; done
	}
	stop_recorder() { kill -INT ${!1}; wait ${!1}; }
	# These take the name of a probe's program.
	attached() { bpftool link | grep -qw "prog $(bpftool prog show name $1 | grep -om1 '^[0-9]*')"; }
	detached() { ! attached $1; }
`

// printed returns a number that a test program wrote to a file, such as "client.pid".
func (g *guest) printed(file, name string) int {
	g.t.Helper()
	match := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(name) + `=(\d+)$`).FindStringSubmatch(g.read(file))
	if match == nil {
		g.t.Fatalf("%s has no %s:\n%s", file, name, g.read(file))
	}
	number, err := strconv.Atoi(match[1])
	if err != nil {
		g.t.Fatal(err)
	}
	return number
}

// exportedEvent is the part of a line of export --format jsonl that cases count by.
type exportedEvent struct {
	Kind   string `json:"kind"`
	Path   string `json:"path"`
	IRQ    int    `json:"irq"`
	Time   int64  `json:"time_ns"`
	Window int64  `json:"window_ns"`
	PID    int    `json:"pid"`
	QPN    int    `json:"qpn"`
	Size   int    `json:"size"`
	Reason string `json:"reason"`
	Module string `json:"module"`
}

func (g *guest) exportedEvents(trace string) []exportedEvent {
	g.t.Helper()
	result := g.onHost("export", "--format", "jsonl", "-o", "-", trace)
	if result.Status != 0 {
		g.t.Fatalf("export: status %d: %s", result.Status, result.Stderr)
	}
	var events []exportedEvent
	for line := range strings.Lines(result.Stdout) {
		var e exportedEvent
		if err := json.Unmarshal([]byte(line), &e); err != nil {
			g.t.Fatalf("%v in %s", err, line)
		}
		events = append(events, e)
	}
	return events
}

// wantStallOf requires the longest stall of a process to have this cause, and returns it.
func (r *report) wantStallOf(pid int, cause, confidence string) finding {
	r.t.Helper()
	var longest finding
	for _, f := range r.stalls() {
		if f.PID == pid && f.Duration > longest.Duration {
			longest = f
		}
	}
	if !longest.is(cause, confidence) {
		r.t.Errorf("the longest stall of pid %d is %+v, want %s (%s)", pid, longest, cause, confidence)
	}
	return longest
}

// words is all that a finding says about its cause.
func (f finding) words() string {
	return f.Summary + "\n" + strings.Join(f.Evidence, "\n")
}
