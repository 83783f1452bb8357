package session

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
)

const (
	// By default Go lets the heap double between collections. A recorder of many QPs keeps much and makes
	// little garbage, so it gets only this much room, or leastGCPercent of what it keeps if that is more.
	headroom                       = 12 << 20
	leastGCPercent, usualGCPercent = 20, 100
)

// heapTuner sets the collector's pace after each collection.
type heapTuner struct {
	mutex   sync.Mutex
	stopped bool
}

// start leaves the collector alone if the user has set its pace.
func (h *heapTuner) start() {
	h.stopped = os.Getenv("GOGC") != ""
	h.tune()
}

func (h *heapTuner) tune() {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if h.stopped {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(gcPercent(live[0].Value.Uint64()))
	// An object with no pointer might share its block with one that lives.
	runtime.AddCleanup(new(*int), (*heapTuner).tune, h)
}

func (h *heapTuner) stop() {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if !h.stopped {
		h.stopped = true
		debug.SetGCPercent(usualGCPercent)
	}
}

func gcPercent(live uint64) int {
	return max(leastGCPercent, int(usualGCPercent*headroom/max(live, headroom)))
}
