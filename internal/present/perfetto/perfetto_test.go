package perfetto

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/analyse/rules"
	"github.com/rdmatrace/rdmatrace/internal/lab/tracetest"
)

// field is one value of a decoded message. The tests spell out field numbers, as a check on wire.go.
type field struct {
	number uint64
	bytes  []byte
}

type decoded map[protowire.Number][]field

func decode(t *testing.T, data []byte) decoded {
	t.Helper()
	fields := decoded{}
	for len(data) > 0 {
		number, typ, tagSize := protowire.ConsumeTag(data)
		_, _, size := protowire.ConsumeField(data)
		if size < 0 {
			t.Fatal(protowire.ParseError(size))
		}
		var f field
		switch value := data[tagSize:size]; typ {
		case protowire.VarintType:
			f.number, _ = protowire.ConsumeVarint(value)
		case protowire.Fixed64Type:
			f.number, _ = protowire.ConsumeFixed64(value)
		default:
			f.bytes, _ = protowire.ConsumeBytes(value)
		}
		fields[number], data = append(fields[number], f), data[size:]
	}
	return fields
}

func (d decoded) one(number protowire.Number) field { return append(d[number], field{})[0] }

// drawn is a slice, an instant or a counter value, as a viewer would show it.
type drawn struct {
	lane          uint64
	track, name   string
	start, end    time.Duration
	flow, flowEnd uint64
}

func view(t *testing.T, data []byte) []drawn {
	t.Helper()
	tracks := map[uint64]string{}
	var all []drawn
	for _, raw := range decode(t, data)[1] {
		packet := decode(t, raw.bytes)
		if packet[60] != nil {
			track := decode(t, packet.one(60).bytes)
			process := string(decode(t, track.one(3).bytes).one(6).bytes)
			tracks[track.one(1).number] = cmp.Or(process, tracks[track.one(5).number]+" / "+string(track.one(2).bytes))
			continue
		}
		event, at := decode(t, packet.one(11).bytes), time.Duration(packet.one(8).number)
		d := drawn{event.one(11).number, tracks[event.one(11).number], string(event.one(23).bytes), at, at,
			event.one(47).number, event.one(48).number}
		switch event.one(9).number {
		case 2:
			all[len(all)-1].end = at
			continue
		case 4:
			d.name = fmt.Sprint(event.one(30).number)
		}
		all = append(all, d)
	}
	slices.SortStableFunc(all, func(a, b drawn) int { return cmp.Compare(a.start, b.start) })
	busyUntil := map[uint64]time.Duration{}
	for _, d := range all {
		if d.track == "" || d.start < busyUntil[d.lane] {
			t.Fatalf("%+v has no track, or overlaps another slice there", d)
		}
		busyUntil[d.lane] = d.end
	}
	return all
}

func reportOf(t *testing.T, paths ...string) *diagnose.Report {
	t.Helper()
	job, err := merge.Load(paths, model.Options{})
	if err != nil {
		t.Fatal(err)
	}
	report := &diagnose.Report{Job: job, Verdict: "a verdict"}
	for _, s := range job.Hosts[0].Waits {
		report.Findings = append(report.Findings, &diagnose.Finding{ID: len(report.Findings) + 1, Cause: rules.RNRRetry,
			Confidence: diagnose.Confirmed, Host: job.Hosts[0], Start: s.Start, Duration: s.Duration()})
	}
	return report
}

func export(t *testing.T, report *diagnose.Report, limit int64) ([]drawn, int64) {
	t.Helper()
	var out bytes.Buffer
	omitted, err := Write(&out, report, limit)
	if err != nil {
		t.Fatal(err)
	}
	return view(t, out.Bytes()), omitted
}

func pingPong(t *testing.T, host, events int) string {
	var data bytes.Buffer
	tracetest.PingPong{Host: host, Peer: 3 - host, Events: events, StallEvery: 1000, Boot: time.Duration(host) * time.Hour}.Write(t, &data)
	return tracetest.Save(t, data.Bytes())
}

func TestOneStall(t *testing.T) {
	all, _ := export(t, reportOf(t, tracetest.File(t, tracetest.Meta(1), `
		0     thread    tid=7 pid=7 comm="app\xff"
		0     cq        cq=1 channel=1
		11ms  transport qpn=17 step=rnr-nak-received
		12ms  call      tid=7 op=ibv_poll_cq duration_ns=1ms
		20ms  counter   port=1 name=rcvd_rnr_err delta=1 value=5 previous_age_ns=15ms
		662ms notify    cq=1 path=mlx5 irq=40 origin_age_ns=1ms
		666ms wait      tid=7 verb=ibv_get_cq_event duration_ns=656ms channel=1 cq=1 notify_age_ns=4ms wake_age_ns=3ms run_age_ns=1ms
		667ms call      tid=7 op=await duration_ns=658ms`)), 0)
	var got []string
	for _, d := range all {
		got = append(got, fmt.Sprintf("%s | %s | %v-%v | flow %d %d", d.track, d.name, d.start, d.end, d.flow, d.flowEnd))
	}
	for _, want := range []string{
		"Findings / Verdict | a verdict | 0s-667ms | flow 0 0",
		"Findings / Findings on host1 | rnr-retry (confirmed) | 10ms-666ms | flow 0 0",
		"host1 / QP 17 on rxe0 | transport: rnr-nak-received | 11ms-11ms | flow 0 0",
		"host1 / Counter rcvd_rnr_err, rxe0 port 1 | 4 | 5ms-5ms | flow 0 0",
		"host1 / Counter rcvd_rnr_err, rxe0 port 1 | 5 | 20ms-20ms | flow 0 0",
		"host1 / Thread 7 app\ufffd: calls | await | 9ms-667ms | flow 0 0",
		"host1 / Thread 7 app\ufffd: waits | ibv_get_cq_event | 10ms-666ms | flow 0 0",
		"host1 / CQ 1 | interrupt to handler | 661ms-662ms | flow 1 0",
		"host1 / Thread 7 app\ufffd: scheduler | wake-up to CPU | 663ms-665ms | flow 1 0",
		"host1 / Thread 7 app\ufffd: waits | return | 666ms-666ms | flow 0 1",
	} {
		if !slices.Contains(got, want) {
			t.Errorf("%q is not among\n%q", want, got)
		}
	}
}

func TestArrowsCrossHosts(t *testing.T) {
	all, _ := export(t, reportOf(t, pingPong(t, 1, 3000), pingPong(t, 2, 3000)), 0)
	left := map[uint64]string{}
	arrows := 0
	for _, d := range all {
		if d.name == "message left" {
			left[d.flow] = d.track
		} else if from := left[d.flowEnd]; d.name == "message arrived" && from != "" && from != d.track {
			arrows++
		}
	}
	if arrows == 0 || arrows != len(left) {
		t.Errorf("%d arrows for %d messages", arrows, len(left))
	}
}

func TestLimitKeepsTheFindingsSurroundings(t *testing.T) {
	const limit = 8000
	report := reportOf(t, pingPong(t, 1, 50_000))
	all, omitted := export(t, report, limit)
	if kept := report.Job.Hosts[0].Events - omitted; kept > limit || len(report.Findings) == 0 {
		t.Fatalf("%d events kept, for %d findings", kept, len(report.Findings))
	}
	for _, f := range report.Findings {
		for name, edge := range map[string]int64{"ibv_post_send": f.Start, "transport: resent": f.End(), "ibv_poll_cq": f.End()} {
			near := func(d drawn) bool { return d.name == name && (d.start-time.Duration(edge)).Abs() < time.Millisecond }
			if !slices.ContainsFunc(all, near) {
				t.Errorf("finding %d has no %s beside it", f.ID, name)
			}
		}
	}
}

func TestStatesAreSlicesDatedByTheirAges(t *testing.T) {
	client, _ := tracetest.Connect("mlx5")
	all, omitted := export(t, reportOf(t, tracetest.Files(t, client.Sampled().Does(
		tracetest.Stands("receive_queue", 1000, 1500, "posted=0"), tracetest.Is("throttled detail=/job", 1000, 1500),
		"1ms qp_attr timeout=0", "2s error_entry window_ns=100ms request=send status=10 vendor_syndrome=136"))...), DefaultLimit)
	var got []string
	for _, d := range all {
		got = append(got, fmt.Sprintf("%s | %s | %v-%v", d.track, d.name, d.start, d.end))
	}
	for _, want := range []string{
		"host1 / QP 17 on mlx5_0: receives | 0 receives posted | 950ms-1.55s",
		"host1 / QP 17 on mlx5_0: receives | moving | 1.55s-2s",
		"host1 / Thread 10 client: activity | throttled by the quota of /job | 950ms-1.55s",
		"host1 / CQ 1 | QP 17's send fails: remote access error, vendor syndrome 136 (0x88) | 1.9s-2s",
		"host1 / QP 17 on mlx5_0 | qp_attr | 1ms-1ms",
	} {
		if !slices.Contains(got, want) || omitted != 0 {
			t.Errorf("%d are omitted, and %q should be among\n%q", omitted, want, got)
		}
	}
}
