package session

import (
	"math"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"time"
)

const (
	// By default Go lets the heap double between collections. A recorder of many QPs keeps much and makes
	// little garbage, so it gets only this much room, or leastGCPercent of what it keeps if that is more.
	headroom                       = 12 << 20
	leastGCPercent, usualGCPercent = 20, 100
	// quietCycle is the time between two collections from which the heap counts as at rest.
	quietCycle = time.Minute
)

// heapTuner sets the collector's pace after each collection.
type heapTuner struct {
	mutex   sync.Mutex
	stopped bool
	tunedAt time.Time
}

// pace is the collector's two settings.
type pace struct {
	percent int
	limit   int64
}

func (p pace) set() {
	debug.SetMemoryLimit(p.limit)
	debug.SetGCPercent(p.percent)
}

// start leaves the collector alone if the user has set its pace.
func (h *heapTuner) start() {
	h.stopped, h.tunedAt = os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "", time.Now()
	h.tune()
}

func (h *heapTuner) tune() {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if h.stopped {
		return
	}
	paceFor(readHeap(), time.Since(h.tunedAt)).set()
	h.tunedAt = time.Now()
	// An object with no pointer might share its block with one that lives.
	runtime.AddCleanup(new(*int), (*heapTuner).tune, h)
}

func (h *heapTuner) stop() {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if !h.stopped {
		h.stopped = true
		pace{usualGCPercent, math.MaxInt64}.set()
	}
}

// heap is in bytes. overhead is what a memory limit counts besides objects and free pages.
type heap struct{ live, overhead int64 }

func readHeap() heap {
	samples := []metrics.Sample{
		{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/total:bytes"},
		{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/free:bytes"}, {Name: "/memory/classes/heap/released:bytes"},
	}
	metrics.Read(samples)
	value := func(i int) int64 { return int64(samples[i].Value.Uint64()) }
	return heap{live: value(0), overhead: value(1) - value(2) - value(3) - value(4)}
}

// paceFor gives a heap at rest its room as a limit. With a percentage, Go collects every two minutes, garbage or not.
func paceFor(h heap, cycle time.Duration) pace {
	percent := max(leastGCPercent, usualGCPercent*headroom/max(h.live, headroom))
	if cycle < quietCycle || h.live < headroom {
		return pace{int(percent), math.MaxInt64}
	}
	return pace{-1, h.overhead + h.live + h.live*percent/100}
}
