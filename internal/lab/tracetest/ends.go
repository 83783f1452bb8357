package tracetest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
)

// End is a process with one thread, CQ, channel and connected QP, whose fixture need not repeat their numbers.
// Its QP has rdma_cm's defaults: an ACK timeout of 2147 ms, an RNR timer of 655 ms, and 7 retries of each kind.
type End struct {
	Comm   string
	Driver string
	// Host is numbered as for Meta. N is the end's CQ and channel; its pid is 10 N and its QPN 16 + N.
	Host, N         int
	PeerHost, PeerN int
	// Adjust changes the header of its host's trace.
	Adjust func(*event.Meta)

	lines []string
	// unconnected leaves the QP out.
	unconnected bool
	// poller is set for a kernel client.
	poller string
}

// Connect makes a client (pid 10, QP 17) on host 1 and a server (pid 20, QP 18) on host 2.
// The driver is rxe, mlx5, hfi1 (routed by LID), or another, which has no probes.
func Connect(driver string) (client, server End) {
	return End{Comm: "client", Driver: driver, Host: 1, N: 1, PeerHost: 2, PeerN: 2},
		End{Comm: "server", Driver: driver, Host: 2, N: 2, PeerHost: 1, PeerN: 1}
}

// Loopback is Connect with both ends on host 1.
func Loopback(driver string) (client, server End) {
	client, server = Connect(driver)
	client.PeerHost, server.Host = 1, 1
	return client, server
}

// Does adds lines to the end's fixture, in any order of time. A field that names a thread, process, CQ,
// channel or QP defaults to the end's own, a wait to ibv_get_cq_event, and a port to 1.
func (e End) Does(lines ...string) End {
	e.lines = slices.Concat(e.lines, lines)
	return e
}

// InKernel makes the end a module's, with a pid of 0 and no thread. Its CQ is polled by a softirq, a work-queue or the client.
func (e End) InKernel(module, poller string) End {
	e.Comm, e.poller = module, poller
	return e
}

// Without leaves a group of probes unattached on the end's host.
func (e End) Without(groups ...string) End {
	e.Adjust = func(meta *event.Meta) {
		for _, group := range groups {
			i := slices.IndexFunc(meta.Probes, func(probe event.Probe) bool { return probe.Group == group })
			meta.Probes[i].Method, meta.Probes[i].Problem = "", "refused"
		}
	}
	return e
}

// Sleeps is a wait between two times in milliseconds, which an event ends with no delay.
func Sleeps(from, to int) string {
	return fmt.Sprintf("%dms waiting age_ns=10ms\n%dms notify\n+50us wait duration_ns=%dus notify_age_ns=50us wake_age_ns=40us run_age_ns=10us\n",
		from+10, to, (to-from)*1000+50)
}

// Hangs is a wait that begins at a time in milliseconds, and is not over when the recording ends at another.
func Hangs(from, to int) string {
	return fmt.Sprintf("%dms waiting age_ns=10ms\n%dms sample\n", from+10, to)
}

// Counts is a step of a counter, found at a time in milliseconds by a reading 100 ms after the last.
// More fields may follow the counter's name.
func Counts(at int, counter string) string {
	return fmt.Sprintf("%dms counter delta=1 previous_age_ns=100ms name=%s\n", at, counter)
}

// LID is the address of host n on hfi1. It needs more than 16 bits, as one on Omni-Path may.
func LID(n int) int { return 70000 + n }

func (e End) setUp() string {
	if e.unconnected {
		return fmt.Sprintf("1us thread comm=%q\n2us cq size=16\n", e.Comm)
	}
	path := "gid_index=1 dest_gid=" + GID(e.PeerHost)
	if e.Driver == "hfi1" {
		path = fmt.Sprintf("dest_lid=%d", LID(e.PeerHost))
	}
	handshake := "1000us mark stream=handshake seq=1\n1030us mark stream=handshake seq=2 arrived=1"
	if e.N > e.PeerN {
		handshake = "1010us mark stream=handshake seq=1 arrived=1\n1020us mark stream=handshake seq=2"
	}
	owner := fmt.Sprintf("1us thread comm=%q", e.Comm)
	if e.poller != "" {
		owner = fmt.Sprintf("4us kernel_qp poller=%s module=%s", e.poller, e.Comm)
	}
	return fmt.Sprintf(`
		%s
		2us cq size=16
		3us qp type=RC
		4us qp_attr state=INIT port=1
		5us qp_attr state=RTR dest_qpn=%d %s mtu=1024 min_rnr_timer=0 rq_psn=%d
		6us qp_attr state=RTS timeout=19 retry_cnt=7 rnr_retry=7 sq_psn=%d
		7us sample
		%s
	`, owner, 16+e.PeerN, path, 1000*e.PeerN, 1000*e.N, handshake)
}

func (e End) events(t testing.TB) []trace.Event {
	t.Helper()
	own := map[string]int{
		"tid": 10 * e.N, "pid": 10 * e.N, "qpn": 16 + e.N, "cq": e.N, "send_cq": e.N, "recv_cq": e.N, "channel": e.N,
		"port": 1, "verb": int(event.VerbGetCQEvent),
	}
	if e.poller != "" {
		own["pid"], own["tid"], own["channel"] = 0, 0, 0
	}
	defaults := map[string]string{}
	for _, schema := range event.Schemas() {
		for _, field := range schema.Fields {
			// These kinds are about a whole port unless they name a QP or a CQ.
			portWide := schema.Kind == event.KindCounter || schema.Kind == event.KindAsync
			if value, has := own[field]; has && schema.Kind != event.KindLost && (!portWide || field == "port") && (schema.Kind != event.KindQPAttr || field == "qpn") {
				defaults[schema.Name] += fmt.Sprintf(" %s=%d", field, value)
			}
		}
	}
	var fixture strings.Builder
	for line := range strings.Lines(e.setUp() + strings.Join(e.lines, "\n")) {
		if words := token.FindAllString(line, -1); len(words) > 1 {
			fmt.Fprintln(&fixture, words[0], words[1]+defaults[words[1]], strings.Join(words[2:], " "))
		}
	}
	return Events(t, fixture.String())
}

func (e End) meta() event.Meta {
	meta := MetaOn(e.Driver, e.Host)
	if e.Adjust != nil {
		e.Adjust(&meta)
	}
	return meta
}

// Recording is one host's trace, in memory.
type Recording struct {
	Meta   event.Meta
	Events []trace.Event
}

// Record makes a trace for each host of the ends. All end with a reading of the counters, at the same time.
func Record(t testing.TB, ends ...End) []Recording {
	t.Helper()
	hosts := map[int]Recording{}
	var last int64
	for _, end := range ends {
		recording, known := hosts[end.Host]
		if !known {
			recording.Meta = end.meta()
		}
		recording.Events = append(recording.Events, end.events(t)...)
		slices.SortStableFunc(recording.Events, func(a, b trace.Event) int { return cmp.Compare(a.Time, b.Time) })
		hosts[end.Host], last = recording, max(last, recording.Events[len(recording.Events)-1].Time)
	}
	var recordings []Recording
	for _, host := range slices.Sorted(maps.Keys(hosts)) {
		recording := hosts[host]
		recording.Events = append(recording.Events, event.New(last, event.Sample{Port: 1}))
		recordings = append(recordings, recording)
	}
	return recordings
}

// Files writes what Record makes, and gives the paths.
func Files(t testing.TB, ends ...End) []string {
	t.Helper()
	return SaveAll(t, Record(t, ends...))
}

// SaveAll writes each recording as a trace, and gives the paths.
func SaveAll(t testing.TB, recordings []Recording) (paths []string) {
	t.Helper()
	for _, recording := range recordings {
		paths = append(paths, Save(t, Encode(t, recording.Meta, recording.Events)))
	}
	return paths
}

// Load reads a whole trace.
func Load(t testing.TB, path string) (recording Recording) {
	t.Helper()
	file, err := os.Open(path)
	check(t, err)
	defer file.Close()
	r, err := trace.NewReader(file)
	check(t, err)
	check(t, json.Unmarshal(r.Header().Meta, &recording.Meta))
	for {
		var e trace.Event
		if err := r.Next(&e); errors.Is(err, io.EOF) {
			return recording
		} else {
			check(t, err)
		}
		recording.Events = append(recording.Events, e)
	}
}
