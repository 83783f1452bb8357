//go:build linux && (amd64 || arm64)

package tracer

import (
	"slices"

	"github.com/rdmatrace/rdmatrace/tracer/internal/decode"
)

// Places in librdmacm's record of an id. Only the first is ABI, so findID checks that the others fit.
const (
	idPortSpace    = 344
	idAcknowledged = 440
	idCondition    = 456
)

// portSpaces are the values of enum rdma_port_space.
var portSpaces = []uint32{0x2, 0x106, 0x111, 0x13f}

// watchIDs takes the calls of rdma_destroy_id, which waits for acknowledgements as libibverbs does.
func (u *unackedSource) watchIDs() {
	for _, id := range u.tracer.decoder.DestroyedIDs {
		u.calls = slices.DeleteFunc(u.calls, func(call *destroyCall) bool { return call.TID == id.TID && !call.hung })
		u.calls = append(u.calls, &destroyCall{
			Destroyed: decode.Destroyed{Object: decode.Object{Time: id.Time, PID: id.PID}, TID: id.TID},
			id:        &id, nextLook: id.Time + u.tracer.meta.Stall,
		})
	}
	u.tracer.decoder.DestroyedIDs = nil
}

// findID sets Handle if the thread sleeps on the condition variable of this very id. A mutex and the id's number follow that.
func (c *destroyCall) findID() bool {
	futex, asleep := futexOf(c.PID, c.TID)
	for within := uint64(0); asleep && within < conditionSize; within += 8 {
		id := futex&^7 - within - idCondition
		space, _ := readWord(c.TID, id+idPortSpace)
		number, _ := readWord(c.TID, id+idCondition+conditionSize+mutexSize())
		if slices.Contains(portSpaces, uint32(space)) && uint32(number) == c.id.Handle {
			c.Handle = id
			return true
		}
	}
	return false
}
