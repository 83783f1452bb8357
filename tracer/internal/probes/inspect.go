//go:build linux && (amd64 || arm64)

package probes

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/tracer/internal/bpfobj"
	"github.com/rdmatrace/rdmatrace/tracer/internal/losses"
)

// The bits of a process's byte in the table of traced processes.
const (
	followed = 1
	usesRDMA = 2
)

func (s *Set) loadInspectors() error {
	for _, name := range []string{
		bpfobj.ProbesProgOwnPid, bpfobj.ProbesProgInspectThread, bpfobj.ProbesProgMatchChannel,
		bpfobj.ProbesProgInspectCq, bpfobj.ProbesProgPeek, bpfobj.ProbesProgGather, bpfobj.ProbesProgAdoptObject,
		bpfobj.ProbesProgListDeviceFiles, bpfobj.ProbesProgAdoptThreads,
		bpfobj.ProbesProgLookAtThread, bpfobj.ProbesProgReadRegion,
	} {
		if _, err := s.load(programKey{name: name}); err != nil {
			return fmt.Errorf("this kernel cannot run the probes, which need 5.10 or later: %w", err)
		}
	}
	if s.Layout.Probes.Mlx5CqMemory != 0 {
		if _, err := s.load(programKey{name: bpfobj.ProbesProgWatchDevx}); err != nil {
			return fmt.Errorf("this kernel cannot run the probes for mlx5: %w", err)
		}
	}
	pid, err := s.run(bpfobj.ProbesProgOwnPid)
	if err != nil {
		return fmt.Errorf("this kernel cannot run the probes, which need 5.10 or later: %w", err)
	}
	if int(pid) != os.Getpid() {
		return errors.New("rdmatrace is in a pid namespace of its own; run it on the host, " +
			"or in a container that shares the host's pids (the program may be in any)")
	}
	return nil
}

func (s *Set) run(name string, args ...uint64) (uint32, error) {
	// The kernel wants no fewer arguments than a program reads.
	var context [4 * 8]byte
	for i, arg := range args {
		binary.NativeEndian.PutUint64(context[8*i:], arg)
	}
	return s.programs[programKey{name: name}].Run(&ebpf.RunOptions{Context: context[:]})
}

// Traced is the table with a byte for each pid, which is not 0 if that process is traced.
func (s *Set) Traced() *ebpf.Map { return s.tables.Maps[bpfobj.ProbesMapTraced] }

func (s *Set) state(pid int) byte {
	var state [1]byte
	// A pid outside the table reads as untraced.
	_, _ = s.traced.ReadAt(state[:], int64(pid))
	return state[0]
}

// Follow traces a process, and every process that it starts from now on.
func (s *Set) Follow(pid int) error {
	if err := s.mark(pid, followed); err != nil || !s.options.OwnUserOnly {
		return err
	}
	// The probes see a later change of identity. This is for one that came just before the mark.
	var process unix.Stat_t
	if unix.Stat(fmt.Sprint("/proc/", pid), &process) != nil || int(process.Uid) != unix.Getuid() {
		_, _ = s.traced.WriteAt([]byte{0}, int64(pid))
		return fmt.Errorf("pid %d is not a process of uid %d", pid, unix.Getuid())
	}
	return nil
}

// LeftOut counts the processes that OwnUserOnly has stopped following.
func (s *Set) LeftOut() (count uint32, err error) {
	err = s.tables.Variables["left_out"].Get(&count)
	return count, err
}

// FollowAll traces every process.
func (s *Set) FollowAll() error {
	s.all.Store(true)
	return s.tables.Variables["trace_all"].Set(uint32(1))
}

// TracesKernel reports whether kernel clients were asked for, and this kernel's types allow it.
func (s *Set) TracesKernel() bool { return s.Layout.Probes.PdOwner != 0 }

// SeekKernelQPs takes in the kernel clients' QPs that list has netlink visit.
func (s *Set) SeekKernelQPs(list func()) error {
	seeking := s.tables.Variables["seeking_kernel_qps"]
	if err := seeking.Set(uint32(1)); err != nil {
		return err
	}
	list()
	return seeking.Set(uint32(0))
}

// FollowCgroup traces every process that uses RDMA while it is in or beneath a cgroup. It can do nothing for version 1.
func (s *Set) FollowCgroup(folder string) error {
	cgroup, err := os.Open(folder)
	if err != nil {
		return err
	}
	defer cgroup.Close()
	var system unix.Statfs_t
	if err := unix.Fstatfs(int(cgroup.Fd()), &system); err != nil || system.Type != unix.CGROUP2_SUPER_MAGIC {
		return err
	}
	return s.tables.Maps[bpfobj.ProbesMapTracedCgroup].Put(uint32(0), uint32(cgroup.Fd()))
}

// Enrol says that a traced process uses RDMA, so that its threads are watched.
func (s *Set) Enrol(pid int) error {
	return errors.Join(s.tables.Variables["any_enrolled"].Set(uint32(1)), s.mark(pid, followed|usesRDMA))
}

func (s *Set) mark(pid int, bits byte) error {
	if _, err := s.traced.WriteAt([]byte{s.state(pid) | bits}, int64(pid)); err != nil {
		return fmt.Errorf("%d is not a pid: %w", pid, err)
	}
	return nil
}

// Follows reports whether a process is traced.
func (s *Set) Follows(pid int) bool { return pid > 0 && (s.all.Load() || s.state(pid) != 0) }

// InspectThread makes the probes report a thread's wait, if it is overdue.
func (s *Set) InspectThread(tid int64) (bpfobj.ProbesThreadStatus, error) {
	status, err := s.run(bpfobj.ProbesProgInspectThread, uint64(tid))
	return bpfobj.ProbesThreadStatus(status), err
}

// MatchChannel reports whether a thread is asleep on a channel. If it is, it now has a wait.
func (s *Set) MatchChannel(tid int64, channel uint64) (bool, error) {
	matched, err := s.run(bpfobj.ProbesProgMatchChannel, uint64(tid), channel)
	return matched != 0, err
}

// SleepsOn gives the call in which a thread sleeps on a wait queue, or 0. A read of any channel counts as ibv_get_cq_event.
func (s *Set) SleepsOn(tid int64, waiters uint64) (event.Verb, error) {
	const otherChannel = 1
	how, err := s.run(bpfobj.ProbesProgMatchChannel, uint64(tid), waiters-uint64(s.Layout.Probes.QueuePollWait), otherChannel)
	return event.Verb(how), err
}

// InspectCQ makes the probes report what a CQ holds while a thread waits for it.
func (s *Set) InspectCQ(tid int64, cq uint64, path event.Path) error {
	_, err := s.run(bpfobj.ProbesProgInspectCq, uint64(tid), cq, uint64(path))
	return err
}

// AdoptObject starts to trace a uobject, if it is a CQ, a QP or DEVX memory.
func (s *Set) AdoptObject(uobject uint64, pid uint32) error {
	_, err := s.run(bpfobj.ProbesProgAdoptObject, uobject, uint64(pid))
	return err
}

// Peek copies up to a page of kernel memory.
func (s *Set) Peek(address uint64, size uint32) ([]byte, error) {
	size = min(size, uint32(len(s.peeked)))
	failed, err := s.run(bpfobj.ProbesProgPeek, address, uint64(size))
	if err != nil {
		return nil, err
	}
	if failed != 0 {
		return nil, errors.New("the kernel object is gone")
	}
	err = s.tables.Variables["peeked"].Get(s.peeked[:])
	return bytes.Clone(s.peeked[:size]), err
}

// DeviceFiles lists the character devices that any process has open.
func (s *Set) DeviceFiles() ([]bpfobj.ProbesDeviceFile, error) {
	data, err := s.iterate(bpfobj.ProbesProgListDeviceFiles)
	if err != nil {
		return nil, err
	}
	files := make([]bpfobj.ProbesDeviceFile, len(data)/binary.Size(bpfobj.ProbesDeviceFile{}))
	_, err = binary.Decode(data, binary.NativeEndian, files)
	return files, err
}

// AdoptThreads starts to watch every thread of the enrolled processes.
func (s *Set) AdoptThreads() error {
	_, err := s.iterate(bpfobj.ProbesProgAdoptThreads)
	return err
}

func (s *Set) iterate(name string) ([]byte, error) {
	iterator, err := link.AttachIter(link.IterOptions{Program: s.programs[programKey{name: name}]})
	if err != nil {
		return nil, err
	}
	defer iterator.Close()
	pass, err := iterator.Open()
	if err != nil {
		return nil, err
	}
	defer pass.Close()
	return io.ReadAll(pass)
}

// Losses keeps track of the records that the probes could not deliver.
func (s *Set) Losses(now func() int64) *losses.Ledger {
	return losses.NewLedger(s.tables.Variables["total_losses"], s.tables.Variables["loss_accounts"], now)
}
