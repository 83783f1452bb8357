package model

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/rdmatrace/rdmatrace/internal/lab/tracetest"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// The server's QP is younger than the request, which was dropped once.
const acceptedConnection = `
	0    connection conn=1 pid=20 passive=1 comm=server
	1000 cm conn=1 step=request-arrived
	1100 cm conn=1 step=request-queued
	1200 cm conn=1 step=request-dropped
	5000 cm conn=1 step=request-arrived
	5100 cm conn=1 step=request-queued
	5200 qp qpn=17 pid=20
	5300 cm conn=1 step=accept qpn=17
	5400 cm conn=1 step=reply-sent
	6400 cm conn=1 step=reply-sent
	7000 cm conn=1 step=ready-arrived
	7300 cm conn=1 step=established`

func TestHandshakeMarksTheQP(t *testing.T) {
	summary, err := Summarize(tracetest.Reader(t, tracetest.Meta(1), acceptedConnection), Options{})
	if err != nil {
		t.Fatal(err)
	}
	want := []Mark{
		{1000, event.StreamHandshake, 1, true}, {5400, event.StreamHandshake, 2, false}, {7000, event.StreamHandshake, 3, true},
	}
	if diff := cmp.Diff(want, summary.QPs[0].Marks); diff != "" {
		t.Error(diff)
	}
}

func TestEachPhaseHasAHistogram(t *testing.T) {
	summary, err := Summarize(tracetest.Reader(t, tracetest.Meta(1), acceptedConnection), Options{})
	if err != nil {
		t.Fatal(err)
	}
	got := map[string]int64{}
	for _, latency := range summary.Latency {
		got[latency.Stage+" "+latency.Driver] = latency.Max
	}
	want := map[string]int64{"cm-queued-to-accept rxe": 200, "cm-accept-to-established rxe": 2000}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestForgetKeepsUnfinishedConnections(t *testing.T) {
	s := NewSummarizer(tracetest.Meta(1), Options{})
	for _, e := range tracetest.Events(t, acceptedConnection+"\n8000 connection conn=2\n8000 cm conn=2 step=connect\n8000 connection conn=3\n8000 cm conn=3 step=closed") {
		s.Add(&e)
	}
	s.Forget(9000)
	if left := s.Summary().Connections; len(left) != 2 || len(left[0].Steps) != 0 || left[1].Conn != 2 || len(left[1].Steps) != 1 {
		t.Errorf("got %+v, want connection 1 without its set-up, and connection 2", left)
	}
}
