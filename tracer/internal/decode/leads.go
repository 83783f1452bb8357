//go:build linux && (amd64 || arm64)

package decode

import (
	"iter"
	"math"
	"os"

	"golang.org/x/sys/unix"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/tracer/internal/bpfobj"
)

// Leads are what the probes saw begin, and a source must follow up by looking. The source that reads a list empties it.
type Leads struct {
	// NewCQs and GoneCQs have the addresses of uobjects, and NewCMChannels those of ucma_files.
	NewCQs, NewCMChannels []Owned
	GoneCQs               []uint64
	// Raised counts the asynchronous events and those of rdma_cm.
	Raised        int64
	DestroyedIDs  []DestroyedID
	Registrations []Registration

	drains map[QPKey]Drain
}

// Owned is a kernel object of a process.
type Owned struct {
	PID     int64
	Address uint64
}

// DestroyedID is an rdma_cm id that the kernel has destroyed, after handing over some events for it.
type DestroyedID struct {
	Time, PID, TID, EventsRead int64
	// Handle is the kernel's number for it.
	Handle uint32
}

// Registration is a region of a process's memory.
type Registration struct {
	Time, PID     int64
	Address, Size uint64
}

// Drain is a thread moving a QP to ERR or SQD, which an asynchronous event may answer.
type Drain struct {
	QPKey
	Time, TID int64
}

// Drains lists those that have had no event, of QPs that still exist.
func (d *Decoder) Drains() iter.Seq[Drain] {
	return func(yield func(Drain) bool) {
		for key, drain := range d.drains {
			if d.qps[key] == nil || d.Threads[drain.TID] == nil {
				delete(d.drains, key)
			} else if !yield(drain) {
				return
			}
		}
	}
}

func (d *Decoder) noteDrain(header *bpfobj.ProbesHeader, attr event.QPAttr) {
	switch key := (QPKey{attr.Device, attr.QPN}); {
	case attr.Mask&event.AttrState == 0:
	case attr.State != event.StateError && attr.State != event.StateSQD:
		delete(d.drains, key)
	case d.drains == nil:
		d.drains = map[QPKey]Drain{key: {key, int64(header.Time), int64(header.Tid)}}
	default:
		d.drains[key] = Drain{key, int64(header.Time), int64(header.Tid)}
	}
}

func (d *Decoder) limits(r *bpfobj.ProbesModifyRecord) {
	if limits := d.attributes.DecodeLimits(r.Attr[:], int64(r.Mask)); limits.Mask != 0 {
		limits.Device, limits.QPN = int64(r.Device), int64(r.Qpn)
		put(d, &r.Header, limits)
	}
}

func (d *Decoder) registration(r *bpfobj.ProbesRegistrationRecord) {
	switch thread := d.Threads[int64(r.Header.Tid)]; {
	case r.Result < 0 && r.Limit <= math.MaxInt64:
		put(d, &r.Header, event.MemoryLimit{TID: int64(r.Header.Tid), Limit: int64(r.Limit), Pinned: int64(r.Pinned) * int64(os.Getpagesize())})
	case r.Result >= 0 && r.Size > 0 && thread != nil:
		d.Registrations = append(d.Registrations, Registration{int64(r.Header.Time), thread.PID, r.Address, r.Size})
	}
}

var cmVerbs = map[bpfobj.ProbesUcmCommand]event.Verb{
	bpfobj.ProbesUcmCommandUCM_CREATE_ID: event.VerbCreateID,
	bpfobj.ProbesUcmCommandUCM_BIND:      event.VerbBindAddress,
	bpfobj.ProbesUcmCommandUCM_BIND_IP:   event.VerbBindAddress,
	bpfobj.ProbesUcmCommandUCM_LISTEN:    event.VerbListen,
	bpfobj.ProbesUcmCommandUCM_ACCEPT:    event.VerbAccept,
}

// cmCall leaves the failures of a client's calls to the steps of its connection, unless the kernel never began on them.
func (d *Decoder) cmCall(r *bpfobj.ProbesCmCallRecord) {
	thread, command, errno := d.Threads[int64(r.Header.Tid)], bpfobj.ProbesUcmCommand(r.Command), int64(max(-r.Result, 0))
	if thread == nil {
		return
	}
	if verb := cmVerbs[command]; verb != 0 {
		put(d, &r.Header, event.Wait{TID: thread.TID, Verb: verb, Errno: errno})
	} else if errno == int64(unix.EACCES) {
		put(d, &r.Header, event.Wait{TID: thread.TID, Verb: event.VerbOtherCM, Errno: errno})
	}
	switch {
	case errno != 0:
	case command == bpfobj.ProbesUcmCommandUCM_CREATE_ID || command == bpfobj.ProbesUcmCommandUCM_MIGRATE_ID:
		d.NewCMChannels = append(d.NewCMChannels, Owned{thread.PID, r.Channel})
	case r.EventsRead > 0:
		d.DestroyedIDs = append(d.DestroyedIDs, DestroyedID{int64(r.Header.Time), thread.PID, thread.TID, int64(r.EventsRead), r.Handle})
	}
}

// HasCQ reports whether a uobject is that of a live CQ.
func (d *Decoder) HasCQ(address uint64) bool { return d.cqs.Get(address) != nil }

// HasProcess reports whether a process uses RDMA, and has not exited. Its first thread may never have been seen.
func (d *Decoder) HasProcess(pid int64) bool { return d.processes[pid] }
