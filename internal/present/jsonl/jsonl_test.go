package jsonl

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/lab/tracetest"
	"github.com/rdmatrace/rdmatrace/trace"
)

func export(t *testing.T, paths ...string) string {
	t.Helper()
	job, err := merge.Load(paths, model.Options{})
	if err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	if err := Write(&out, job); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestEventsOfAllHostsInOrder(t *testing.T) {
	second := tracetest.Meta(2)
	second.WallStart += 15
	got := export(t, tracetest.File(t, tracetest.Meta(1), "10 thread tid=4 pid=3 comm=app\n30 cq_destroy cq=1"),
		tracetest.File(t, second, "5 lost count=2 reason='table full'"))
	want := `{"time_ns":10,"host":"host1","trace":0,"kind":"thread","tid":4,"pid":3,"comm":"app"}
{"time_ns":20,"host":"host2","trace":1,"kind":"lost","count":2,"reason":"table full","window_ns":0,"pid":0,"probes":""}
{"time_ns":30,"host":"host1","trace":0,"kind":"cq_destroy","cq":1}
`
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestWhatWasNotSetOrReadIsNull(t *testing.T) {
	got := export(t, tracetest.File(t, tracetest.Meta(1), "0 qp_attr qpn=17 timeout=0\n1 receive_queue qpn=17 motion=moving\n2 receive_queue qpn=17 motion=still"))
	for _, want := range []string{`"state":null`, `"timeout":0,`, `"min_rnr_timer":null`, `"posted":null`, `"posted":0`} {
		if strings.Count(got, want) != 1 {
			t.Errorf("%s should be once in\n%s", want, got)
		}
	}
}

func TestTextStaysText(t *testing.T) {
	got := export(t, tracetest.File(t, tracetest.Meta(1), `0 thread comm="\"}\n\x1b[2J\u009b\u202e\U000e0041é\\\xff"`))
	var line struct{ Comm string }
	if err := json.Unmarshal([]byte(got), &line); err != nil || line.Comm != "\"}\n\x1b[2J\u009b\u202e\U000e0041é\\\ufffd" {
		t.Errorf("%s decodes as %q, %v", got, line.Comm, err)
	}
	if strings.ContainsAny(strings.TrimSuffix(got, "\n"), "\n\x1b\u009b\u202e") {
		t.Errorf("%q holds a control character", got)
	}
}

func TestNewerKindKeepsItsNames(t *testing.T) {
	var data bytes.Buffer
	schema := trace.Schema{Kind: 900, Name: "future", Fields: []string{"depth", "kind"}}
	w, err := trace.NewWriter(&data, trace.Header{Kinds: []trace.Schema{schema}, Meta: []byte("{}")})
	if err != nil || w.Write(&trace.Event{Kind: 900, Args: [trace.MaxArgs]int64{7, 8}}) != nil || w.Close() != nil {
		t.Fatal("cannot write the trace")
	}
	if got := export(t, tracetest.Save(t, data.Bytes())); !strings.HasSuffix(got, `"kind":"future","depth":7,"field_kind":8}`+"\n") {
		t.Errorf("got %s", got)
	}
}
