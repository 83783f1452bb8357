//go:build linux && (amd64 || arm64)

package tracer

import (
	"encoding/binary"
	"fmt"
	"os"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/tracer/internal/decode"
)

// Places in struct ibv_cq and struct ibv_qp, which are ABI: each has a mutex, then a condition
// variable, then its counts of acknowledged events.
const (
	cqMutex       = 32
	qpMutex       = 64
	conditionSize = 48
)

// destroyGrace is how long a destroy call may take to get from the kernel to its condition variable.
const destroyGrace = int64(2 * time.Second)

// destroyCall is a destroy call whose object had events read. If some were never acknowledged, the
// call hangs in libibverbs after the kernel is done, where no probe fires.
type destroyCall struct {
	decode.Destroyed
	// id is set in place of a CQ or a QP for rdma_destroy_id. Handle is then 0 until the thread is found asleep.
	id              *decode.DestroyedID
	nextLook, flags int64
	// awake says that the last look found a hung call's thread off its condition variable.
	hung, awake bool
}

// unackedSource watches destroy calls until they have returned.
type unackedSource struct {
	sourceDefaults
	tracer *Tracer
	calls  []*destroyCall
}

func openUnacked(t *Tracer) (source, error) {
	u := &unackedSource{tracer: t}
	t.notices.destroyed.listen(u.watch)
	return u, nil
}

func (u *unackedSource) watch(object decode.Destroyed) {
	if object.CompletionEventsRead+object.AsyncEventsRead > 0 && u.tracer.decoder.Threads[object.TID] != nil {
		// A thread is in one call at a time.
		u.calls = slices.DeleteFunc(u.calls, func(call *destroyCall) bool { return call.TID == object.TID && !call.hung })
		u.calls = append(u.calls, &destroyCall{Destroyed: object, nextLook: object.Time + u.tracer.meta.Stall})
	}
}

func (u *unackedSource) poll(round) time.Duration {
	at := now()
	u.watchIDs()
	u.calls = slices.DeleteFunc(u.calls, func(call *destroyCall) bool {
		if at < call.nextLook {
			return false
		}
		call.nextLook = at + min((at-call.Time)/8, longestCQLook)
		return u.tracer.decoder.Threads[call.TID] == nil || u.inspect(call, at)
	})
	return idleTick
}

// inspect reports whether the call is over.
func (u *unackedSource) inspect(call *destroyCall, at int64) bool {
	verb := event.VerbDestroyCQ
	if call.CQ == 0 {
		verb = event.VerbDestroyQP
	}
	if call.id != nil {
		if verb = event.VerbDestroyID; call.Handle == 0 && !call.findID() {
			return at-call.Time > destroyGrace
		}
	}
	unacked, readable := call.counts()
	switch {
	case call.hung && !readable:
		// The process is exiting, and the call never returned.
		return false
	case call.hung && !call.returned(unacked, call.sleepsOnCondition()):
		return false
	case call.hung:
		u.tracer.Emit(event.New(at, event.Wait{TID: call.TID, Verb: verb, Duration: at - call.Time, Flags: call.flags}))
		return true
	case !readable || unacked.Acked == unacked.Read:
		return true
	case !call.sleepsOnCondition():
		return at-call.Time > destroyGrace
	}
	call.hung = true
	u.tracer.Emit(event.New(at, event.Waiting{TID: call.TID, Verb: verb, Age: at - call.Time, Flags: call.flags}), event.New(at, unacked))
	u.tracer.notices.stuck.tell(stuckThread{pid: call.PID, tid: call.TID, since: call.Time})
	return false
}

// returned judges a look at a hung call. Counts that still differ may be reused memory, or the thread
// may only have woken to die or to take a signal. The next look tells these apart.
func (c *destroyCall) returned(counts event.Unacked, asleep bool) bool {
	wasAwake := c.awake
	c.awake = !asleep
	return counts.Acked == counts.Read || wasAwake && c.awake
}

func mutexSize() uint64 {
	if runtime.GOARCH == "arm64" {
		return 48
	}
	return 40
}

func (c *destroyCall) condition() uint64 {
	switch {
	case c.id != nil:
		return c.Handle + idCondition
	case c.CQ != 0:
		return c.Handle + cqMutex + mutexSize()
	}
	return c.Handle + qpMutex + mutexSize()
}

// sleepsOnCondition reports whether the thread is in a futex call on this very object's condition variable.
func (c *destroyCall) sleepsOnCondition() bool {
	address, asleep := futexOf(c.PID, c.TID)
	return asleep && address-c.condition() < conditionSize
}

// futexOf gives the futex that a thread sleeps on, if it does.
func futexOf(pid, tid int64) (address uint64, asleep bool) {
	line, err := os.ReadFile(fmt.Sprintf("/proc/%d/task/%d/syscall", pid, tid))
	if err != nil {
		return 0, false
	}
	var number int
	_, err = fmt.Sscanf(string(line), "%d %v", &number, &address)
	return address, err == nil && number == unix.SYS_FUTEX
}

func readWord(tid int64, address uint64) (word uint64, readable bool) {
	var bytes [8]byte
	local := unix.Iovec{Base: &bytes[0], Len: uint64(len(bytes))}
	remote := unix.RemoteIovec{Base: uintptr(address), Len: len(bytes)}
	_, err := unix.ProcessVMReadv(int(tid), []unix.Iovec{local}, []unix.RemoteIovec{remote}, 0)
	return binary.LittleEndian.Uint64(bytes[:]), err == nil
}

func (c *destroyCall) counts() (event.Unacked, bool) {
	if c.id != nil {
		acked, readable := readWord(c.TID, c.Handle+idAcknowledged)
		return event.Unacked{TID: c.TID, Read: c.id.EventsRead, Acked: min(int64(uint32(acked)), c.id.EventsRead)}, readable
	}
	acked, readable := readWord(c.TID, c.condition()+conditionSize)
	if !readable {
		return event.Unacked{}, false
	}
	first, second := int64(uint32(acked)), int64(acked>>32)
	switch {
	case c.CQ == 0:
		return event.Unacked{TID: c.TID, Read: c.AsyncEventsRead, Acked: first, Async: 1}, true
	case first != c.CompletionEventsRead:
		return event.Unacked{TID: c.TID, Read: c.CompletionEventsRead, Acked: first}, true
	}
	return event.Unacked{TID: c.TID, Read: c.AsyncEventsRead, Acked: second, Async: 1}, true
}
