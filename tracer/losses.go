//go:build linux && (amd64 || arm64)

package tracer

import (
	"fmt"

	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
	"github.com/rdmatrace/rdmatrace/tracer/internal/losses"
)

// lossCounts is what has been reported as lost so far.
type lossCounts struct {
	ledger  *losses.Ledger
	dropped int64
	// skipsChecked is a time before which every skip has been reported.
	skipsChecked int64
}

func (t *Tracer) countLosses() {
	t.fail(t.losses.ledger.Report(func(e trace.Event) { *t.queue.Next() = e }))
}

func (t *Tracer) noteLeftOut(at int64) {
	count, err := t.probes.LeftOut()
	if t.fail(err); count > 0 {
		t.Emit(event.NewText(at, event.Note{}, fmt.Sprintf("%s, such as sudo, and all that they started: only root can record another identity",
			units.Count(int64(count), "set-uid or set-gid program"))))
	}
}

// countSkips costs a system call for each probe, so it is done less often.
func (t *Tracer) countSkips() {
	began := now()
	skips, dropped := t.probes.NewSkips(), t.queue.Dropped()
	end := now()
	report := func(count int64, reason event.LossReason, group string) {
		if count > 0 {
			*t.queue.Next() = event.NewText(end, event.Lost{Count: count, Reason: reason, Window: end - t.losses.skipsChecked}, group)
		}
	}
	for group, count := range skips {
		report(int64(count), event.LostProbeSkipped, group)
	}
	report(dropped-t.losses.dropped, event.LostNotWritten, "")
	t.losses.dropped, t.losses.skipsChecked = dropped, began
}
