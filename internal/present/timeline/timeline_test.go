package timeline

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/lab/tracetest"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

var usual = Options{Context: DefaultContext}

func reportOf(t *testing.T, paths ...string) *diagnose.Report {
	t.Helper()
	job, err := merge.Load(paths, model.Options{})
	if err != nil {
		t.Fatal(err)
	}
	report := diagnose.Diagnose(job)
	if report.Worst() == nil {
		t.Fatal(report.Verdict)
	}
	return report
}

// listWorst lists the worst finding, and checks what holds for every listing.
func listWorst(t *testing.T, options Options, paths ...string) string {
	t.Helper()
	report := reportOf(t, paths...)
	var out strings.Builder
	if err := Write(&out, report, report.Worst(), options); err != nil {
		t.Fatal(err)
	}
	for line := range strings.SplitSeq(out.String(), "\n") {
		unprintable := strings.ContainsFunc(line, func(r rune) bool { return !unicode.IsPrint(r) })
		if !options.Colour && (utf8.RuneCountInString(line) > 100 || unprintable || !utf8.ValidString(line)) {
			t.Errorf("not fit for a mail: %q", line)
		}
	}
	return out.String()
}

// wantInOrder ignores how many spaces there are between words.
func wantInOrder(t *testing.T, listing string, parts ...string) {
	t.Helper()
	rest := strings.Join(strings.Fields(listing), " ")
	for _, part := range parts {
		var found bool
		if _, rest, found = strings.Cut(rest, part); !found {
			t.Fatalf("%q is missing, or out of order, in:\n%s", part, listing)
		}
	}
}

func wantAbsent(t *testing.T, listing string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(listing, part) {
			t.Errorf("%q is in:\n%s", part, listing)
		}
	}
}

const (
	client = `
		0 thread  tid=10 pid=10 comm=client
		0 cq      cq=1 channel=1 pid=10
		0 qp      qpn=17 pid=10 type=RC send_cq=1 recv_cq=1
		0 qp_attr qpn=17 state=RTS port=1 gid_index=1 dest_qpn=18 dest_gid=::ffff:10.0.0.2
	`
	rnrWait = `
		1999990us call       tid=10 op=ibv_post_send qpn=17 duration_ns=2us
		2000040us transport  qpn=17 step=rnr-nak-received psn=5 backoff_ns=655360us count=1
		2010ms    waiting    tid=10 verb=ibv_get_cq_event age_ns=10ms channel=1
		2010ms    cq_state   cq=1 tid=10 armed=next
		2656ms    transport  qpn=17 step=resent psn=5 count=1
		+100us    completion cq=1 qpn=17
		+10us     notify     cq=1 path=rxe cpu=1 origin_age_ns=10us
		+90us     wait       tid=10 verb=ibv_get_cq_event duration_ns=656200us channel=1 cq=1 notify_age_ns=90us wake_age_ns=80us run_age_ns=5us
		+10us     call       tid=10 op=ibv_poll_cq cq=1 value=1
	`
)

func fileOf(t *testing.T, host int, fixture string) string {
	return tracetest.File(t, tracetest.Meta(host), fixture)
}

func TestListsAStallWithItsGap(t *testing.T) {
	listing := listWorst(t, usual, fileOf(t, 1, client+rnrWait))
	wantInOrder(t, listing, "Finding 1 of 1: rnr-retry (confirmed), 656.2 ms", "2026-01-01 00:00:02.000000 UTC on host1")
	const want = `Time (ms)  Who           What
   -0.012  client 10     ibv_post_send on QP 17 (2.0 µs)
   +0.000  == finding 1  begins
   +0.000  client 10     waits in ibv_get_cq_event
   +0.040  rxe0 QP 17    gets an RNR NAK (PSN 5): wait 655.36 ms
        :  >>> gap of 656.0 ms <<<
 +656.000  rxe0 QP 17    resends (PSN 5)
 +656.100  CQ 1          QP 17 completes: send
 +656.110  CQ 1          completion event on CPU 1
 +656.120  client 10     is woken
 +656.195  client 10     gets a CPU
 +656.200  client 10     returns after 656.2 ms
 +656.200  == finding 1  ends
 +656.210  client 10     ibv_poll_cq gives 1 completion
`
	if diff := cmp.Diff(want, listing[strings.Index(listing, "Time (ms)"):]); diff != "" {
		t.Error(diff)
	}
	wantAbsent(t, listWorst(t, Options{}, fileOf(t, 1, client+rnrWait)), "ibv_post_send", "ibv_poll_cq")
	wantInOrder(t, listWorst(t, Options{Colour: true}, fileOf(t, 1, client+rnrWait)), red, "gap of")
}

func TestOtherQueuesShowOnlyTheirTrouble(t *testing.T) {
	path := fileOf(t, 1, client+rnrWait+`
		2100ms call      tid=99 op=ibv_post_recv qpn=50
		2200ms transport qpn=50 step=seq-nak-sent psn=-1`)
	listing := listWorst(t, usual, path)
	wantInOrder(t, listing, "rxe0 QP 50 misses a packet", "--all adds 1 event")
	wantAbsent(t, listing, "thread 99")
	wantInOrder(t, listWorst(t, Options{All: true}, path), "+100.000 thread 99 ibv_post_recv on QP 50")
}

// On mlx5 the kernel sees only the interrupt's path and the port's counters.
func TestListsWhatMlx5Shows(t *testing.T) {
	meta := tracetest.Meta(1)
	meta.Host.Devices[0].Name, meta.Host.Devices[0].Driver = "mlx5_0", "mlx5"
	meta.StallsOnly = true
	meta.Probes = append(meta.Probes, event.Probe{Group: event.SeesMlx5, Method: "fentry"})
	listing := listWorst(t, usual, tracetest.File(t, meta, client+`
		2010ms counter port=1 delta=1 value=1 previous_age_ns=100ms name=rnr_nak_retry_err
		2656ms notify  cq=1 path=mlx5 cpu=3 origin_cpu=3 irq=45 origin_age_ns=30us queued_age_ns=20us deferred_age_ns=5us
		+10us  wait    tid=10 verb=ibv_get_cq_event duration_ns=656010us channel=1 cq=1 notify_age_ns=10us`))
	wantInOrder(t, listing, "kept events only around stalls", "mlx5_0 port 1 counter rnr_nak_retry_err +1, within the last 100.0 ms", "gap of 646.0 ms",
		"+655.970 CQ 1 IRQ 45 on CPU 3", "mlx5 queues its tasklet", "+655.995 CQ 1 the tasklet runs", "completion event on CPU 3")

	// Resends lie somewhere in each of these windows, which leave a gap only before the last.
	listing = listWorst(t, usual, tracetest.File(t, meta, client+`
		2100ms counter port=1 delta=9 previous_age_ns=100ms name=rnr_nak_retry_err
		2200ms counter port=1 delta=9 previous_age_ns=100ms name=rnr_nak_retry_err
		2600ms counter port=1 delta=9 previous_age_ns=100ms name=rnr_nak_retry_err
		2656ms wait    tid=10 verb=ibv_get_cq_event duration_ns=656ms channel=1 cq=1`))
	if wantInOrder(t, listing, "+200.000", "gap of at least 300.0 ms", "+600.000"); strings.Count(listing, "gap of") != 1 {
		t.Errorf("there are gaps over resends:\n%s", listing)
	}
}

func TestAHangAndALossAreToldAsSuch(t *testing.T) {
	listing := listWorst(t, usual, fileOf(t, 1, client+`
		2010ms waiting tid=10 verb=ibv_get_cq_event age_ns=10ms channel=1
		3s     waiting tid=10 verb=ibv_get_cq_event age_ns=1s channel=1
		9s     lost    count=7 reason=1 window_ns=6500ms`))
	wantInOrder(t, listing, "waits in ibv_get_cq_event", "+500.000 recorder loses up to 7 events in the next 6.50 s", "is not over")
	if n := strings.Count(listing, "client 10     waits in"); n != 1 {
		t.Errorf("the wait begins %d times:\n%s", n, listing)
	}
}

func TestABusyStallIsBoundedAndItsOmissionsAreNoGaps(t *testing.T) {
	var busy strings.Builder
	for i := range 3000 {
		fmt.Fprintf(&busy, "%dus call tid=11 op=ibv_post_recv qpn=17\n", 2_001_000+100*i+i/1500*300_000)
	}
	before, after, _ := strings.Cut(rnrWait, "2656ms")
	listing := listWorst(t, usual, fileOf(t, 1, client+before+busy.String()+"2656ms"+after))
	wantInOrder(t, listing, "RNR NAK (PSN 5)", "events left out", "+150.900", "gap of 300.1 ms", "+451.000", "events left out", "resends")
	if lines, gaps := strings.Count(listing, "\n"), strings.Count(listing, "gap of"); lines > 100 || gaps != 1 {
		t.Errorf("%d lines with %d gaps:\n%s", lines, gaps, listing)
	}
}

func TestNoOrderIsClaimedWithinTheClocksError(t *testing.T) {
	var paths []string
	for _, end := range []tracetest.PingPong{{Host: 1, Peer: 2}, {Host: 2, Peer: 1, Boot: time.Hour}} {
		var data bytes.Buffer
		end.Events, end.StallEvery = 8000, 700
		end.Write(t, &data)
		paths = append(paths, tracetest.Save(t, data.Bytes()))
	}
	report := reportOf(t, paths...)
	bound := merge.ErrorBetween(report.Job.Hosts[0], report.Job.Hosts[1])
	listing := listWorst(t, Options{Context: 40}, paths...)
	wantInOrder(t, listing, "Times on host2 are right to within", "gap of", "either may have come first")

	type row struct {
		ms     float64
		host   string
		marked bool
	}
	var rows []row
	for line := range strings.Lines(listing) {
		r := row{marked: strings.Contains(line, " ~ ")}
		if _, err := fmt.Sscan(strings.Replace(line, "~", "", 1), &r.ms, &r.host); err == nil {
			rows = append(rows, r)
		}
	}
	near := 0
	for _, a := range rows {
		for _, b := range rows {
			if a.host == b.host || time.Duration((a.ms-b.ms)*1e6).Abs() > bound-time.Microsecond {
				continue
			}
			if near++; !a.marked {
				t.Fatalf("%+v is within %v of %+v:\n%s", a, bound, b, listing)
			}
		}
	}
	if near == 0 {
		t.Fatalf("no lines of two hosts are within %v:\n%s", bound, listing)
	}
}

func TestListsBothEndsOfAConnection(t *testing.T) {
	meta := tracetest.Meta(2)
	meta.Host.Name = "storage-17.rack4.cluster.example.org"
	listing := listWorst(t, usual, fileOf(t, 1, `
		0      connection conn=1 pid=10 tid=10 comm=client
		0      connection conn=2 pid=10 tid=10 comm=unrelated
		100ms  cm conn=1 step=connect tid=10
		100ms  cm conn=1 step=request-sent exchange=77 timeout_ns=6144ms
		200ms  cm conn=2 step=resolve-address tid=10
		+1ms   cm conn=2 step=address-resolved
		300ms  wait tid=10 verb=ibv_create_cq duration_ns=50us
		6244ms cm conn=1 step=request-sent exchange=77
		+2ms   cm conn=1 step=reply-arrived exchange=77
		+0     cm conn=1 step=established`), tracetest.File(t, meta, `
		0      connection conn=1 pid=20 tid=20 passive=1 backlog=2 listener=1 comm=server
		101ms  cm conn=1 exchange=77 step=request-arrived
		+0     cm conn=1 exchange=77 step=request-queued
		+0     cm conn=1 exchange=77 step=request-dropped
		3s     cm conn=1 exchange=77 step=closed`))
	wantInOrder(t, listing, "cm-backlog", "[2] is storage-17.rack4.cluster.example.org.", "rest on wall clocks",
		"~ host1 client conn 1 calls rdma_connect", "~ [2] server conn 1 request dropped: the backlog is full",
		"give or take", "+6146.000 host1 client conn 1 established")
	wantAbsent(t, listing, "unrelated", "ibv_create_cq")
}

func TestTracedTextStaysText(t *testing.T) {
	hostile := `"\x1b[2J\r\n%s\u202e\xff and a name that goes on for long"`
	fixture := strings.Replace(client, "comm=client", "comm="+hostile, 1) + rnrWait + `
		2656300us off_cpu tid=10 reason=cpu-taken holder_tid=5 duration_ns=1ms holder_comm=` + hostile
	wantInOrder(t, listWorst(t, usual, fileOf(t, 1, fixture)), `\x1b[2J\r\n%s..`, `could not run for 1.0 ms: \x1b[2J\r\n%s\u202e\xff and`)
}
