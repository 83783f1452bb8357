package live

import (
	"path/filepath"
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/lab/tracetest"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
)

func corpus(t *testing.T) []string {
	paths, _ := filepath.Glob("../../analyse/diagnose/testdata/corpus/*.rdt")
	if len(paths) == 0 {
		t.Fatal("the corpus was not found")
	}
	return paths
}

func TestHarmlessEventsOfRealFaultsMakeNoFinding(t *testing.T) {
	for _, path := range corpus(t) {
		recording := tracetest.Load(t, path)
		w := newWatcher(t, recording.Meta)
		for i := range recording.Events {
			if e := &recording.Events[i]; harmless(e) || e.Kind == event.KindSample {
				w.Add(e)
			}
		}
		if w.catchUp(); w.unsettled {
			t.Errorf("%s: they called for an analysis", path)
		}
		for _, f := range diagnose.Diagnose(merge.Of(w.summarizer.Summary())).Findings {
			t.Errorf("%s: %s", path, describe(f))
		}
	}
}

// A process exits before the kernel destroys its objects, and a watcher may forget up to any moment between the two.
func TestNoQPOutlivesTheMemoryOfItsProcess(t *testing.T) {
	for _, path := range corpus(t) {
		recording := tracetest.Load(t, path)
		w := newWatcher(t, recording.Meta)
		for i := range recording.Events {
			e := &recording.Events[i]
			if w.summarizer.Add(e); e.Kind != event.KindExit {
				continue
			}
			w.summarizer.Forget(e.Time + 1)
			summary := w.summarizer.Summary()
			for _, qp := range summary.QPs {
				if summary.Processes[qp.PID] == nil {
					t.Fatalf("%s: QP %d has no process", path, qp.QPN)
				}
			}
			diagnose.Findings(merge.Of(summary))
		}
	}
}

func TestQPsArePairedAgainOnlyWhenTheyChange(t *testing.T) {
	client, server := tracetest.Loopback("rxe")
	recording := tracetest.Record(t, client.Does(tracetest.Sleeps(100, 500)), server)[0]
	w := newWatcher(t, recording.Meta)
	for i := range recording.Events {
		w.Add(&recording.Events[i])
	}
	now := w.catchUp()
	jobAfter := func(e trace.Event) *merge.Job {
		w.Add(&e)
		w.catchUp()
		return w.paired(w.summarizer.Summary())
	}
	first := jobAfter(event.New(now, event.Absence{Window: 1}))
	if jobAfter(event.New(now, event.Absence{Window: 1})) != first {
		t.Error("an absence had them paired again")
	}
	qp := first.Hosts[0].QPs[0]
	if _, paired := first.Peer(qp); !paired {
		t.Fatal("the ends were not paired")
	}
	elsewhere := event.QPAttr{Device: qp.Device, QPN: qp.QPN, Mask: event.AttrDestQPN, DestQPN: 9999}
	if _, paired := jobAfter(event.New(now, elsewhere)).Peer(qp); paired {
		t.Error("a QP that points elsewhere kept its peer")
	}
}
