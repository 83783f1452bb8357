//go:build linux && (amd64 || arm64)

package tracer

import (
	"time"

	"github.com/rdmatrace/rdmatrace/internal/record/host"
	"github.com/rdmatrace/rdmatrace/trace"
	"github.com/rdmatrace/rdmatrace/tracer/internal/decode"
	"github.com/rdmatrace/rdmatrace/tracer/internal/queues"
)

// sources lists the ways of seeing, in the order in which each step of a recording visits them.
// Those before the probes have taken their last reading by the time that the rings are last read.
// Those after them have been told of every object that was created before the round began.
//
// Each function gives nil if the options do not ask for its source. It runs before any process is
// followed and before the trace has a header, so it may listen to notices, but not emit events yet.
var sources = []func(*Tracer) (source, error){
	openCgroup,
	openNews,
	openCounters,
	openAuditor,
	openNetlinkQPs,
	openProbes,
	openQueues,
	openSpells,
	openPostponed,
	openStorage,
	openLinks,
	openUnacked,
	openUnread,
	openUnmapped,
	openCalls,
	openStacks,
	openThreads,
}

// A source turns one view of the host into events, which it gives to Tracer.Emit. Its methods are
// never called concurrently, with each other or with its listeners. Slow work needs a goroutine.
type source interface {
	// begin starts to record. The processes and objects that exist already have been announced.
	begin() error
	// poll does one round's work, and gives the longest that the next round may wait.
	poll(round) time.Duration
	// finish emits what is left after the last round. Events later than end are dropped.
	finish(end int64)
	// close releases everything, whether or not the other methods were called.
	close()
}

// round is one turn of the recorder's loop.
type round struct {
	began int64
	// last asks for a final reading, whether or not one is due.
	last bool
}

// sourceDefaults is embedded by a source for the methods that it has no use for.
type sourceDefaults struct{}

func (sourceDefaults) begin() error             { return nil }
func (sourceDefaults) poll(round) time.Duration { return idleTick }
func (sourceDefaults) finish(int64)             {}
func (sourceDefaults) close()                   {}

// notices are how sources learn what the others have found, without knowing each other.
type notices struct {
	// process is one to trace, perhaps not for the first time. bypassing is one that does not use the
	// verbs data path. These two may come from any goroutine.
	process, bypassing notice[int]
	// hidden is one whose connected queues cannot be read. It may come from any goroutine too.
	hidden notice[int]

	created   notice[decode.Object]
	destroyed notice[decode.Destroyed]
	kernelQP  notice[decode.KernelQP]
	// These say where queues lie in memory, after the events that introduce them.
	locatedCQ  notice[queues.CQ]
	locatedQP  notice[queues.QP]
	locatedSRQ notice[queues.SRQ]
	remains    notice[queues.Remains]
	queueGone  notice[queues.Gone]
	// queueRead is a reading of a queue that still exists.
	queueRead notice[*trace.Event]
	// stuck is a thread whose wait has passed the threshold.
	stuck notice[stuckThread]
	// stallEdge is the start of a stall on a completion channel or in a send queue, or the end of a stall.
	stallEdge notice[struct{}]
	// sendEdge is a send queue found held up, or moving again.
	sendEdge notice[struct{}]
	// relieved is the end of a wait that had passed the threshold.
	relieved notice[struct{}]
	// quiet is a process whose queues have stopped, or move again.
	quiet notice[quietProcess]
	// opened comes once the trace has its header, before stock is taken.
	opened notice[struct{}]
	// ending comes after the last round, just before the recording's end is fixed.
	ending notice[struct{}]

	// These come from the goroutine that reads the news. devxUnknown is a process, or 0 for any, that
	// may have DEVX QPs that were not told of.
	qpChanged   notice[host.QPChange]
	devx        notice[devxQP]
	devxUnknown notice[int]
}

type stuckThread struct {
	pid, tid int64
	// since is the start of its wait.
	since int64
	// sp and pc are from the probes, or 0. The kernel tells them to others only of a thread that sleeps.
	sp, pc uint64
}

// quietProcess has queues of which none has moved since a time. That is 0 once one of them moves again.
type quietProcess struct {
	pid   int
	since int64
	// polled says where a thread that polls each CQ must read, by the CQ's number: the next entry's last word, or the ring's index.
	polled map[int64]uint64
}

// notice holds the listeners to one kind of news.
type notice[T any] []func(T)

// listen may be called only while the sources are being opened.
func (n *notice[T]) listen(listener func(T)) { *n = append(*n, listener) }

func (n notice[T]) tell(news T) {
	for _, listener := range n {
		listener(news)
	}
}
