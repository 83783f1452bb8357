//go:build linux && (amd64 || arm64)

package tracer

import (
	"encoding/json"
	"errors"
	"sync"

	"github.com/rdmatrace/rdmatrace/internal/record/ustack"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
)

// stackBacklog is how many stacks may wait to be copied, and as many to be symbolised.
const stackBacklog = 128

// stackTaker records the stacks of overdue threads. Copying is urgent and symbolising is slow, so
// each has a goroutine.
type stackTaker struct {
	sourceDefaults
	// wanted has the threads in turn, and latest each one's newest wait: the earlier ones are over.
	wanted    chan int64
	latest    sync.Map
	done      chan struct{}
	closeOnce sync.Once
}

type stackRequest struct {
	stuckThread
	snapshot *ustack.Snapshot
}

func openStacks(t *Tracer) (source, error) {
	s := &stackTaker{wanted: make(chan int64, stackBacklog), done: make(chan struct{})}
	copied := make(chan stackRequest, stackBacklog)
	go s.copyStacks(copied)
	go s.symbolise(copied, t.symbolizer, t.Emit)
	t.notices.stuck.listen(s.take)
	return s, nil
}

// take never blocks: in a flood of stalls, some go without a stack.
func (s *stackTaker) take(thread stuckThread) {
	if _, queued := s.latest.Swap(thread.tid, thread); queued {
		return
	}
	select {
	case s.wanted <- thread.tid:
	default:
		s.latest.Delete(thread.tid)
	}
}

func (s *stackTaker) copyStacks(copied chan<- stackRequest) {
	defer close(copied)
	for tid := range s.wanted {
		thread, _ := s.latest.LoadAndDelete(tid)
		request := stackRequest{stuckThread: thread.(stuckThread)}
		var err error
		request.snapshot, err = ustack.Capture(int(request.pid), int(request.tid))
		if errors.Is(err, ustack.ErrNotAsleep) && request.sp != 0 {
			request.snapshot, err = ustack.CaptureAt(int(request.pid), int(request.tid), request.sp, request.pc)
		}
		if err == nil {
			copied <- request
		}
	}
}

func (s *stackTaker) symbolise(copied <-chan stackRequest, symbolizer *ustack.Symbolizer, emit func(...trace.Event)) {
	defer close(s.done)
	for request := range copied {
		at, frames := request.snapshot.Copied, symbolizer.Unwind(request.snapshot).Frames
		if text, err := json.Marshal(frames); err == nil && len(frames) > 0 {
			emit(event.NewText(at, event.Stack{TID: request.tid, WaitAge: at - request.since}, string(text)))
		}
	}
}

// finish waits for the stacks that have been asked for.
func (s *stackTaker) finish(int64) { s.close() }

func (s *stackTaker) close() {
	s.closeOnce.Do(func() { close(s.wanted) })
	<-s.done
}
