package live

import (
	"sync"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
)

const (
	// longestBacklog bounds the events that wait for the next poll.
	longestBacklog = 1 << 16
	chunkLength    = 256
)

// backlog holds events in chunks, so that a burst is never copied and is let go of while it is read.
// The first states of many queues would otherwise set the recorder's peak memory.
type backlog struct {
	mutex  sync.Mutex
	chunks [][]trace.Event
	length int
}

func (b *backlog) add(e *trace.Event) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	switch {
	case b.length < longestBacklog:
		b.push(*e)
	case b.length == longestBacklog:
		b.push(event.New(e.Time, event.Lost{Count: 1, Reason: event.LostNotWritten}))
	default:
		// The analysis must know what it has not seen.
		lost := &b.chunks[longestBacklog/chunkLength][longestBacklog%chunkLength]
		event.As[event.Lost](lost).Window += e.Time - lost.Time
		lost.Time = e.Time
	}
}

func (b *backlog) push(e trace.Event) {
	at := b.length / chunkLength
	if at == len(b.chunks) {
		// The first chunk grows as needed, since most polls find few events.
		b.chunks = append(b.chunks, make([]trace.Event, 0, min(b.length, chunkLength)))
	}
	b.chunks[at] = append(b.chunks[at], e)
	b.length++
}

// drain visits the events that have come, and counts them. More may be added meanwhile.
func (b *backlog) drain(visit func(*trace.Event)) int {
	b.mutex.Lock()
	chunks, length := b.chunks, b.length
	b.chunks, b.length = nil, 0
	b.mutex.Unlock()
	for i, chunk := range chunks {
		chunks[i] = nil
		for j := range chunk {
			visit(&chunk[j])
		}
	}
	return length
}
