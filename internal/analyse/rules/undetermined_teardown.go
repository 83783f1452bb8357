package rules

import (
	"github.com/rdmatrace/rdmatrace/internal/analyse/evidence"
	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// AwaitsDrain is a thread that moved a QP to ERR or SQD, and then slept for an asynchronous event.
type AwaitsDrain struct {
	QPN int64 `json:"qpn"`
	// State is empty if the QP was not seen.
	State string `json:"state,omitempty"`
	SRQ   bool   `json:"srq"`
}

func awaitsDrain(w *evidence.Wait) AwaitsDrain {
	f := AwaitsDrain{QPN: w.Size}
	if qp := w.Drained(); qp != nil {
		state, _ := qp.StateAt(w.Start)
		f.State, f.SRQ = state.String(), qp.SRQ != 0
	}
	return f
}

func (f AwaitsDrain) Tell(t *fact.Text) {
	t.Say("%s stopped QP %d and then waited for an asynchronous event, and none came for that QP.", t.Waiter(), f.QPN)
	t.Advice = "Drain a QP by posting a last request after the move to ERR and polling until it is flushed, and give any wait for an event a timeout."
	switch {
	case f.State == event.StateSQD.String():
		t.Show("The QP is in SQD. IBV_EVENT_SQ_DRAINED comes only with en_sqd_async_notify, and once every send has completed.")
	case f.SRQ:
		t.Show("The QP has an SRQ, so IBV_EVENT_QP_LAST_WQE_REACHED is due. Not every driver raises it.")
	default:
		t.Show("IBV_EVENT_QP_LAST_WQE_REACHED comes only for a QP with an SRQ.")
	}
}
