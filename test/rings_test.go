package test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/rdmatrace/rdmatrace/internal/lab"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
)

// These scenarios check the events that come from reading queues. They join the recordings of the causes.

func read(command string, check func(readings)) scenario {
	return scenario{command: command, readings: check}
}

func mlx5RingScenarios(g *guest) []scenario {
	return append([]scenario{
		read("rings payloads", wantPayloadsUnread("stuck-by-firmware")),
	}, onlyOn61(g,
		read("rings behind", wantOneStall("stuck-by-firmware")),
		read("rings unsignalled", wantOneStall("stuck-by-firmware")),
		read("rings neighbour", wantOneStall("stuck-by-firmware")),
		read("connectx pace ms=6 && rings long", wantTransfer),
	)...)
}

func rxeRingScenarios(g *guest) []scenario {
	payloads := "rings payloads"
	if g.Kernel() == lab.Linux510 {
		payloads += " --deaf"
	}
	return append([]scenario{read(payloads, wantPayloadsUnread("stuck"))}, onlyOn61(g,
		read("rings unsignalled", wantOneStall("stuck")),
		read("rings neighbour", wantOneStall("stuck")),
	)...)
}

// reading is the part of a queue's event that the cases look at.
type reading struct {
	Kind, Motion, Work, Oldest              string
	Time                                    int64 `json:"time_ns"`
	PID, QPN, CQ                            int
	Outstanding, Signalled, Messages, Bytes int
	Posted, Unpolled, Receives, Capacity    int
}

// readings are the events about one program's QPs and CQs.
type readings struct {
	t      *testing.T
	path   string
	output string
	events []reading
}

func (g *guest) readingsOf(t *testing.T, name, output string) readings {
	t.Helper()
	if !strings.HasSuffix(output, "status=0\n") {
		t.Fatalf("the program failed:\n%s", output)
	}
	r := readings{t: t, path: g.path(name), output: output}
	exported := g.onHost("export", "--format", "jsonl", "-o", "-", name)
	pid, ownQPs, ownCQs := r.printed("pid"), map[int]bool{}, map[int]bool{}
	for line := range strings.Lines(exported.Stdout) {
		var e reading
		// Other kinds have fields of the same names and other types.
		_ = json.Unmarshal([]byte(line), &e)
		switch e.Kind {
		case "qp":
			ownQPs[e.QPN] = e.PID == pid
		case "cq":
			ownCQs[e.CQ] = e.PID == pid
		}
		if e.Kind == "completion_queue" && ownCQs[e.CQ] || e.Kind != "completion_queue" && ownQPs[e.QPN] {
			r.events = append(r.events, e)
		}
	}
	t.Cleanup(func() {
		for _, e := range r.events {
			if t.Failed() && e.Motion != "" {
				t.Logf("%+v", e)
			}
		}
	})
	return r
}

func (r readings) printed(name string) int {
	match := regexp.MustCompile(`(?m)^client\.` + name + `=(\d+)$`).FindStringSubmatch(r.output)
	if match == nil {
		r.t.Fatalf("the program printed no %s:\n%s", name, r.output)
	}
	number, _ := strconv.Atoi(match[1])
	return number
}

// of gives the events of a kind about the QP that the program has named so.
func (r readings) of(kind, name string) []reading {
	qpn := r.printed(name)
	return slices.DeleteFunc(slices.Clone(r.events), func(e reading) bool { return e.Kind != kind || e.QPN != qpn })
}

func (r readings) want(kind, name, what string, fits func(reading) bool) {
	r.t.Helper()
	if !slices.ContainsFunc(r.of(kind, name), fits) {
		r.t.Errorf("no %s shows %s", kind, what)
	}
}

func wantPayloadsUnread(work string) func(readings) {
	return func(r readings) {
		r.want("send_queue", "qpn", "the inline sends as "+work, func(e reading) bool {
			return e.Motion == "still" && e.Work == work && e.Oldest == "send" &&
				e.Outstanding == 3 && e.Signalled == 1 && e.Messages == 3 && e.Bytes == 600 && e.Capacity >= 64
		})
		r.want("receive_queue", "far_qpn", "that it is empty", func(e reading) bool { return e.Motion == "still" && e.Posted == 0 && e.Capacity >= 64 })
		r.want("completion_queue", "far_qpn", "the uncollected receives", func(e reading) bool { return e.Unpolled == 4 && e.Receives == 4 })
		r.wantNoPayload([]byte("PLANTED!PLANTED!"))
	}
}

// wantNoPayload looks for any four bytes of it. A frame stores each byte of a field apart, so the fields are searched too.
func (r readings) wantNoPayload(payload []byte) {
	file, err := os.ReadFile(r.path)
	if err != nil {
		r.t.Fatal(err)
	}
	decoder, _ := zstd.NewReader(nil)
	defer decoder.Close()
	plain, err := decoder.DecodeAll(file, nil)
	if err != nil || !bytes.Contains(plain, []byte("rings payloads")) {
		r.t.Fatalf("the trace does not decompress to its texts: %v", err)
	}
	reader, err := trace.NewReader(bytes.NewReader(file))
	for e := new(trace.Event); err == nil; err = reader.Next(e) {
		for _, field := range e.Args {
			if e.Kind >= event.KindSendQueue && e.Kind <= event.KindErrorEntry {
				plain = binary.BigEndian.AppendUint64(binary.LittleEndian.AppendUint64(plain, uint64(field)), uint64(field))
			}
		}
	}
	if !errors.Is(err, io.EOF) {
		r.t.Fatal(err)
	}
	for start := range len(payload) / 2 {
		if piece := payload[start : start+4]; bytes.Contains(plain, piece) {
			r.t.Errorf("the trace holds %q", piece)
		}
	}
}

// wantOneStall is for a send that has no receive while the program goes on with other work.
func wantOneStall(work string) func(readings) {
	return func(r readings) {
		r.want("send_queue", "qpn", "a long stall as "+work, func(e reading) bool { return e.Motion == "still" && e.Work == work })
		for _, e := range r.of("send_queue", "qpn") {
			if e.Motion == "transferring" || e.Motion == "unreadable" {
				r.t.Errorf("the stuck queue is %s", e.Motion)
			}
		}
		for _, e := range r.of("send_queue", "far_qpn") {
			if e.Work != "done" {
				r.t.Errorf("the queue that sends nothing has %+v", e)
			}
		}
	}
}

func wantNothingOfUnsignalled(r readings) {
	r.want("send_queue", "qpn", "motion", func(e reading) bool { return e.Motion == "moving" })
	for _, e := range r.of("send_queue", "qpn") {
		if strings.HasPrefix(e.Work, "stuck") || e.Work == "pending" && e.Signalled == 0 {
			r.t.Errorf("more is shown than mlx5's memory would show: %+v", e)
		}
	}
}

func wantTransfer(r readings) {
	r.want("send_queue", "qpn", "a transfer", func(e reading) bool { return e.Motion == "transferring" && e.Oldest == "RDMA write" })
}
