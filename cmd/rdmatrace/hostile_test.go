package main

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/lab/tracetest"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/internal/schema/facts"
	"github.com/rdmatrace/rdmatrace/trace"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// connectedHost gives the events that follow it a thread, a CQ, a QP and a connection to refer to.
const connectedHost = `
	0 process    pid=1 command=app
	0 thread     tid=1 pid=1 comm=app
	0 cq         cq=1 channel=1 pid=1 device=1
	0 qp         qpn=1 pid=1 type=RC send_cq=1 recv_cq=1 device=1
	0 qp_attr    qpn=1 state=RTS port=1 gid_index=1 dest_qpn=1 dest_gid=%s timeout=14 rnr_retry=7 min_rnr_timer=0 device=1
	0 connection conn=1 pid=1 tid=1 comm=app`

const hostileText = "\x1b[2J\r\u009b\u202e\xff</script><img src=x>\"\\%s"

var (
	hostileNumbers = []int64{-1, 20, 255, 1 << 20, 6e6, 2e7, 2e7, 7e8, 7e8, 3e9, -7e8, 1 << 40, 1 << 62, -1 << 62, math.MaxInt64, math.MinInt64}
	hostileTexts   = []string{"", hostileText, tracetest.GID(1), tracetest.GID(2), "fe80::6:6a00:0:1", "null", "[null]", "HISTFAAAAA==",
		"rcvd_rnr_err", "completer_retry_err", "local_ack_timeout_err", "rnr_nak_retry_err", "out_of_buffer",
		`[{"function":"\u001b[2J","line":-1,"object":"/"}]`, `{"devices":[{"index":1,"ports":[{"number":1}]}],"kernel_messages":["\u001b[2J"]}`}
)

// choices turns a fuzzer's bytes into traces that pass every checksum.
type choices []byte

func (c *choices) next() (choice int) {
	if len(*c) > 0 {
		choice, *c = int((*c)[0]), (*c)[1:]
	}
	return choice
}

func pick[T any](c *choices, from []T) T { return from[c.next()%len(from)] }

// number is mostly 1, which names the objects of connectedHost, or else an enumerated value or an extreme.
func (c *choices) number() int64 {
	switch choice := int64(c.next()); {
	case choice < 24:
		return 0
	case choice < 136:
		return 1
	case choice < 208:
		return choice % 24
	default:
		return hostileNumbers[choice%int64(len(hostileNumbers))]
	}
}

func (c *choices) meta(n int) event.Meta {
	meta := tracetest.Meta(n)
	device := &meta.Host.Devices[0]
	device.Index, device.Driver = 1, pick(c, []string{"rxe", "rxe", "mlx5", "hfi1", hostileText})
	device.Ports[0].Counters = map[string]uint64{"rcvd_rnr_err": 0, "local_ack_timeout_err": 0, "rnr_nak_retry_err": 0}
	for _, number := range []*int64{&meta.Start, &meta.WallStart, &meta.Stall, &meta.CounterPeriod, &device.Ports[0].LID, &device.Ports[0].LMC} {
		if c.next() >= 192 {
			*number = pick(c, hostileNumbers)
		}
	}
	flags := c.next()
	meta.Calls, meta.StallsOnly = flags&1 != 0, flags&2 != 0
	switch flags >> 4 {
	case 15:
		meta = event.Meta{}
	case 14:
		meta.Host.Devices = []facts.Device{{Index: 1}, {Index: 1, Name: hostileText}}
	case 13, 12:
		meta.Host.Name, meta.Version, meta.Command = hostileText, hostileText, []string{hostileText}
		meta.Probes[0] = event.Probe{Hook: hostileText, Group: event.SeesWaits, Problem: hostileText}
	}
	return meta
}

func (c *choices) event(previous int64) trace.Event {
	schema := pick(c, event.Schemas())
	e := trace.Event{Kind: schema.Kind, Time: previous + pick(c, []int64{0, 1e3, 1e6, 2e7, 7e8, -1e6})}
	if c.next() == 255 {
		e.Time = pick(c, hostileNumbers)
	}
	for i, name := range schema.Fields {
		if e.Args[i] = c.number(); e.Args[i] == 1 && strings.HasSuffix(name, "_ns") {
			e.Args[i] = pick(c, hostileNumbers[4:10])
		}
	}
	if schema.Text != "" {
		e.Text = pick(c, hostileTexts)
	}
	return e
}

// writeJob puts the traces of two connected hosts in the working folder.
func (c *choices) writeJob(t *testing.T) {
	metas := []event.Meta{c.meta(1), c.meta(2)}
	var events [2][]trace.Event
	for i := range events {
		events[i] = tracetest.Events(t, fmt.Sprintf(connectedHost, tracetest.GID(2-i)))
	}
	for now := int64(0); len(*c) > 0; {
		host, e := c.next()%2, c.event(now)
		events[host], now = append(events[host], e), e.Time
	}
	for i, meta := range metas {
		check(t, os.WriteFile(fmt.Sprint(i, ".rdt"), tracetest.Encode(t, meta, events[i]), 0o600))
	}
}

// FuzzReaders gives nonsense in sound frames to every command that reads traces.
func FuzzReaders(f *testing.F) {
	for seed := range 40 {
		data := make([]byte, 200*seed)
		_, _ = rand.NewChaCha8([32]byte{byte(seed)}).Read(data)
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		t.Chdir(t.TempDir())
		(*choices)(&data).writeJob(t)
		for _, arguments := range []string{"report .", "compare . .", "compare --json . .", "report --json --html page .", "timeline .", "timeline --finding 1 .",
			"export --format jsonl .", "export --format hlog .", "export --format perfetto --max-events 20 -o out .",
			"bundle .", "bundle --redact rdmatrace-bundle.tar.gz -o redacted"} {
			status, stdout, stderr := runForOutput(arguments)
			// There may be no finding to show.
			if status != 0 && !strings.HasPrefix(arguments, "timeline") {
				t.Errorf("%s: status %d: %s", arguments, status, stderr)
			}
			if at := strings.IndexAny(stdout+stderr, "\x1b\r\u009b\u202e"); at >= 0 {
				t.Errorf("%s lets a trace drive the terminal: %q", arguments, (stdout + stderr)[max(at-80, 0):at+1])
			}
			if strings.Contains(arguments, "--json") && !json.Valid([]byte(stdout)) ||
				strings.Contains(arguments, "jsonl") && slices.ContainsFunc(slices.Collect(strings.Lines(stdout)), isNotJSON) {
				t.Errorf("%s prints what is not JSON", arguments)
			}
		}
	})
}

func TestNewerFormatGetsItsRemedy(t *testing.T) {
	const versionAt, sumAt = 12, 52
	data := tracetest.Bytes(t, tracetest.Meta(1), "")
	data[versionAt]++
	binary.LittleEndian.PutUint32(data[sumAt:], crc32.Checksum(data[:sumAt], crc32.MakeTable(crc32.Castagnoli)))
	t.Chdir(filepath.Dir(tracetest.Save(t, data)))
	for _, command := range []string{"report", "timeline", "export --format jsonl", "bundle"} {
		status, _, stderr := runForOutput(command + " .")
		if status != exitFailed || !strings.Contains(stderr, "upgrade rdmatrace") || strings.Count(stderr, "\n") != 1 {
			t.Errorf("%s: status %d and %q", command, status, stderr)
		}
	}
}

func isNotJSON(line string) bool { return !json.Valid([]byte(line)) }
