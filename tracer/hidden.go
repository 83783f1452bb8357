//go:build linux && (amd64 || arm64)

package tracer

import (
	"fmt"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
)

// The ways in which a process has QPs that the probes cannot follow.
const (
	viaEarlierDEVX = "made QPs through mlx5's DEVX before the recording began (record it from its start to see their queues and peers)"
	viaDEVX        = "has made QPs through mlx5's DEVX that cannot be followed (such as DC, XRC, and those on a CQ that is older than the recording)"
	viaDC          = "drives mlx5 directly (it has DC QPs)"
	viaGPU         = "has made QPs through mlx5's DEVX whose queues lie in a GPU's memory"
)

// exposure is what is known of how much of a process's data path is in sight.
type exposure struct {
	// bypass is one of the ways above, or host.Usage.Hidden. unsure is set if its DEVX QPs could not be looked for.
	bypass string
	unsure bool
	// connected is set once it has had a QP in sight that connects. UD does not count: DEVX programs use it to meet.
	connected bool
	// followed is set once the decoder has followed one of its DEVX QPs.
	followed bool
	// settled is set an audit after the bypass was found. A followed QP's record takes longer to arrive.
	settled bool
	noted   event.Topic
}

// note gives what there is newly to say of the process. A last call does not wait for anything.
func (e *exposure) note(pid int, last bool) (note trace.Event, due bool) {
	settled := e.settled || last
	e.settled = e.bypass != ""
	var text string
	topic := event.TopicSomeQPsHidden
	switch {
	case e.bypass == "" && e.unsure:
		text = "may have DEVX QPs: its objects kept changing while they were searched"
	case e.bypass == "" || !settled:
		return note, false
	case e.connected:
		text = e.bypass + " beside QPs that are seen: that part of its data path is not visible, so stalls there may go unreported"
	default:
		topic, text = event.TopicDataPathHidden, e.bypass+": data path not visible, so stalls on it may go unreported"
	}
	due, e.noted = topic != e.noted, topic
	return event.NewText(now(), event.Note{Topic: topic, PID: int64(pid)}, fmt.Sprintf("pid %d %s", pid, text)), due
}
