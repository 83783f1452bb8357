//go:build linux && (amd64 || arm64)

package tracer

import (
	"sync"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/record/host"
	"github.com/rdmatrace/rdmatrace/trace"
	"github.com/rdmatrace/rdmatrace/tracer/internal/queues"
)

const (
	// mostQuestions is how many QPs may wait for firmware at once.
	mostQuestions = 64
	// answerDelay is the pause while an answer is awaited.
	answerDelay = 10 * time.Millisecond
)

// queueSource reads the memory of queues. Firmware may take long to answer, so a goroutine asks it.
type queueSource struct {
	sourceDefaults
	tracer  *Tracer
	sampler *queues.Sampler

	questions, answers chan queues.Context
	awaited            int
	stop               chan struct{}
	asking             sync.WaitGroup
}

func openQueues(t *Tracer) (source, error) {
	q := &queueSource{
		tracer: t, stop: make(chan struct{}),
		questions: make(chan queues.Context, mostQuestions), answers: make(chan queues.Context, mostQuestions),
	}
	q.sampler = queues.NewSampler(queues.Host{
		Now: now, Process: queues.OfProcess, Kernel: t.probes.KernelMemory(), HidesDrivers: t.options.NoDriverProbes, Ask: q.ask,
		Emit: t.Emit, Stands: func(e *trace.Event) { t.notices.queueRead.tell(e) }, Edge: q.tellEdge,
		Quiet: func(pid, since int64, polled map[int64]uint64) {
			t.notices.quiet.tell(quietProcess{pid: int(pid), since: since, polled: polled})
		},
	})
	t.sendsRestedSince = q.sampler.SendsRestedSince
	t.notices.locatedCQ.listen(q.sampler.AddCQ)
	t.notices.locatedQP.listen(q.sampler.AddQP)
	t.notices.locatedSRQ.listen(q.sampler.AddSRQ)
	t.notices.remains.listen(q.sampler.AddRemains)
	t.notices.queueGone.listen(q.sampler.Remove)
	t.notices.stuck.listen(func(thread stuckThread) { q.sampler.Stalled(thread.pid) })
	t.notices.relieved.listen(func(struct{}) { q.sampler.Relieved() })
	return q, nil
}

func (q *queueSource) tellEdge() {
	q.tracer.notices.stallEdge.tell(struct{}{})
	q.tracer.notices.sendEdge.tell(struct{}{})
}

func (q *queueSource) begin() error {
	firmware, err := host.OpenFirmware(&q.tracer.meta.Host)
	if err != nil {
		return err
	}
	q.asking.Go(func() {
		defer firmware.Close()
		q.answer(firmware)
	})
	return nil
}

func (q *queueSource) ask(device, qpn int64) bool {
	if q.awaited == mostQuestions {
		return false
	}
	q.awaited++
	q.questions <- queues.Context{Device: device, QPN: qpn}
	return true
}

func (q *queueSource) answer(firmware *host.Firmware) {
	for {
		var context queues.Context
		select {
		case <-q.stop:
			return
		case context = <-q.questions:
		}
		progress, err := firmware.SendProgress(context.Device, context.QPN)
		context.Time, context.Unavailable = now(), err != nil
		context.NextPSN, context.AcknowledgedPSN = progress.NextPSN, progress.AcknowledgedPSN
		context.Reached, context.Posted = progress.Reached, progress.Posted
		q.answers <- context
		select {
		case <-q.stop:
			return
		case <-time.After(firmware.Rest()):
		}
	}
}

func (q *queueSource) poll(r round) time.Duration {
	for ; len(q.answers) > 0; q.awaited-- {
		q.sampler.Answer(<-q.answers)
	}
	if r.last {
		q.sampler.ReadAll()
		// A queue may have ended while it was read.
		q.tracer.drain()
		q.sampler.Release()
		return 0
	}
	pause := q.sampler.Poll()
	if q.awaited > 0 {
		return min(pause, answerDelay)
	}
	return pause
}

func (q *queueSource) close() {
	close(q.stop)
	q.asking.Wait()
}
