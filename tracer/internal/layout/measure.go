//go:build linux && (amd64 || arm64)

package layout

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/cilium/ebpf/btf"

	"github.com/rdmatrace/rdmatrace/internal/record/host/nldev"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/tracer/internal/bpfobj"
	"github.com/rdmatrace/rdmatrace/tracer/internal/scout"
)

// How much of each structure is searched: about twice its size in the kernels and vendor stacks that were read.
const (
	deviceReach  = 8192
	queueReach   = 640
	srqReach     = 256
	uobjectReach = 256
	fileReach    = 1024
)

// The values of enum rdma_restrack_type.
const (
	trackedCQ = 1
	trackedQP = 2
)

// measurement finds members by values that are known from user space and from netlink.
type measurement struct {
	search
	*Layout
	tap     *tap
	types   Types
	devices []device
}

// measure replaces the offsets in the core modules' structures. It marks the groups that it fails for.
func (l *Layout) measure(cache *btf.Cache, types Types) {
	l.Probes.Measured = 1
	m := &measurement{Layout: l, types: types}
	var err error
	if m.tap, err = openTap(cache); err == nil {
		defer m.tap.Close()
		err = m.measureCore()
	}
	if err != nil {
		l.giveUp(err)
		return
	}
	if err := m.measureConnections(); err != nil {
		l.Unverified[event.SeesConnections] = notMeasured("rdma_cm", err)
	}
}

func notMeasured(modules string, err error) string {
	return fmt.Sprintf("no BTF describes %s, and measuring failed: %v", modules, err)
}

// giveUp leaves only the probes that read nothing of the RDMA stack.
func (l *Layout) giveUp(err error) {
	l.Unknown = notMeasured("the RDMA modules", err)
	l.Probes = bpfobj.ProbesLayout{}
	clear(l.Existing)
}

func (m *measurement) measureCore() error {
	drivers, err := m.findDevices()
	if err != nil {
		return err
	}
	if m.Probes.DeviceIndex = m.deviceIndex(m.devices); m.err != nil {
		return m.err
	}
	// All devices share the core's structures, so one specimen serves. One on mlx5 shows that driver's too.
	candidates := slices.Clone(m.devices)
	slices.SortStableFunc(candidates, func(a, b device) int { return cmp.Compare(rank(drivers[a.name]), rank(drivers[b.name])) })
	var first error
	for _, d := range candidates {
		m.err = nil
		err := scout.Study(d.name, func(s *scout.Specimen) error { return m.study(s, d, drivers[d.name]) })
		if err == nil {
			return nil
		}
		first = cmp.Or(first, fmt.Errorf("%s: %w", d.name, err))
	}
	return first
}

func rank(driver string) int {
	if driver == "mlx5" {
		return 0
	}
	return 1
}

// findDevices copies every ib_device, which reading its firmware's version reveals. It gives their drivers by name.
func (m *measurement) findDevices() (map[string]string, error) {
	client, err := nldev.Dial()
	if err != nil {
		return nil, err
	}
	defer client.Close()
	indexes, err := client.Devices()
	if err != nil {
		return nil, err
	}
	drivers := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(indexes)) {
		call, err := m.tap.catch("ib_get_device_fw_str", os.Getpid(), func() error {
			_, err := os.ReadFile(filepath.Join("/sys/class/infiniband", name, "fw_ver"))
			return err
		})
		if err != nil {
			return nil, err
		}
		address := call.Arguments[0]
		m.devices = append(m.devices, device{name, uint64(indexes[name]), address, m.tap.read(address, deviceReach)})
		drivers[name] = client.Driver(indexes[name])
	}
	if len(m.devices) == 0 {
		return nil, errors.New("netlink lists no device")
	}
	return drivers, nil
}

// object is the kernel's side of a verbs object.
type object struct {
	address, uobject uint64
	memory           memory
}

// objectAt gives the object at address, if it and a uobject with this user handle point at each other.
func (m *measurement) objectAt(address, handle uint64) (object, bool) {
	copied := m.tap.read(address, queueReach)
	for _, uobject := range copied.pointers() {
		if words := m.tap.read(uobject, uobjectReach/2).words(); slices.Contains(words, handle) && slices.Contains(words, address) {
			return object{address, uobject, copied}, true
		}
	}
	return object{}, false
}

// objectAmong is objectAt for the first of several addresses that fits.
func (m *measurement) objectAmong(name string, addresses []uint64, handle uint64) object {
	for _, address := range addresses {
		if found, ok := m.objectAt(address, handle); ok {
			return found
		}
	}
	m.require(false, name)
	return object{}
}

func (m *measurement) study(s *scout.Specimen, d device, driver string) error {
	calls, err := m.measureAttributes(s)
	if err != nil {
		return err
	}
	var qps, cqs [2]object
	for i := range qps {
		qps[i] = m.objectAmong("ib_qp.uobject", calls[i].Arguments[:1], s.QPs[i])
		cqs[i] = m.objectAmong("a QP's ib_cq", qps[0].memory.pointers(), s.CQs[i])
	}
	srq := m.objectAmong("a QP's ib_srq", qps[0].memory.pointers(), s.SRQ)
	if m.err != nil {
		return m.err
	}
	task := calls[0].Task
	m.measureQP(s, qps, cqs, srq, d.address, task)
	m.measureCQ(s, cqs, qps[0], d.address, task)
	m.measureUobject(s, qps, cqs[0])
	if err := cmp.Or(m.err, m.measureChannel(s, cqs)); err != nil {
		return err
	}
	if err := m.measureMlx5(s, cqs[0], driver); err != nil {
		m.Unverified[event.SeesMlx5] = notMeasured("mlx5_ib", err)
	}
	return nil
}

func (m *measurement) measureQP(s *scout.Specimen, qps, cqs [2]object, srq object, device, task uint64) {
	p, copies := &m.Probes, []memory{qps[0].memory, qps[1].memory}
	p.QpDevice = m.find("ib_qp.device", copies, pointerSize, device, device)
	p.QpSendCq = m.find("ib_qp.send_cq", copies, pointerSize, cqs[0].address, cqs[0].address)
	p.QpRecvCq = m.find("ib_qp.recv_cq", copies, pointerSize, cqs[1].address, cqs[0].address)
	p.QpSrq = m.find("ib_qp.srq", copies, pointerSize, srq.address, 0)
	p.QpRealQp = m.find("ib_qp.real_qp", copies, pointerSize, qps[0].address, qps[1].address)
	p.QpUobject = m.find("ib_qp.uobject", copies, pointerSize, qps[0].uobject, qps[1].uobject)
	p.QpNum = m.find("ib_qp.qp_num", copies, 4, s.QPNs[:]...)
	p.QpType = m.find("ib_qp.qp_type", copies, 4, uint64(event.QPTypeRC), uint64(event.QPTypeUD))
	p.QpResTask = m.find("ib_qp.res.task", copies, pointerSize, task, task)
	// Older stacks do not know an SRQ's owner.
	p.SrqResTask = 0
	if offsets := offsetsOf([]memory{srq.memory[:srqReach]}, pointerSize, task); len(offsets) > 0 {
		p.SrqResTask = offsets[0]
	}
}

func (m *measurement) measureCQ(s *scout.Specimen, cqs [2]object, qp object, device, task uint64) {
	p, copies := &m.Probes, []memory{cqs[0].memory, cqs[1].memory}
	p.CqDevice = m.find("ib_cq.device", copies, pointerSize, device, device)
	p.CqUobject = m.find("ib_cq.uobject", copies, pointerSize, cqs[0].uobject, cqs[1].uobject)
	p.CqCqe = m.find("ib_cq.cqe", copies, 4, s.CQSizes[:]...)
	// Three of the QPs' four queues complete on the first CQ.
	p.CqUsecnt = m.find("ib_cq.usecnt", copies, 4, 3, 1)
	p.CqResTask = m.find("ib_cq.res.task", copies, pointerSize, task, task)
	entries := []memory{cqs[0].memory[p.CqResTask:], qp.memory[p.QpResTask:]}
	p.CqResType = p.CqResTask + m.find("ib_cq.res.type", entries, 4, trackedCQ, trackedQP)
}

func (m *measurement) measureUobject(s *scout.Specimen, qps [2]object, cq object) {
	p := &m.Probes
	older, newest := m.tap.read(qps[0].uobject, uobjectReach), m.tap.read(qps[1].uobject, uobjectReach)
	p.UobjectHandle = m.find("ib_uobject.user_handle", []memory{older, newest}, pointerSize, s.QPs[:]...)
	p.UobjectObject = m.find("ib_uobject.object", []memory{older, newest}, pointerSize, qps[0].address, qps[1].address)

	// The file lists its objects newest first, so the newest lies between the list's head and the other QP.
	link := slices.IndexFunc(newest.words(), func(word uint64) bool { return word-qps[0].uobject < uobjectReach })
	m.ObjectLink = uint32(max(link, 0)) * pointerSize
	m.require(newest.at(m.ObjectLink, pointerSize) == qps[0].uobject+uint64(m.ObjectLink), "ib_uobject.list")
	head := newest.at(m.ObjectLink+pointerSize, pointerSize)
	files := slices.DeleteFunc(newest[:m.ObjectLink].pointers(), func(file uint64) bool { return head-file >= fileReach })
	if m.require(len(files) > 0, "ib_uverbs_file.uobjects"); len(files) > 0 {
		m.FileObjects = uint32(head - slices.Max(files))
	}

	// A CQ's uobject ends with two lists of unread events, each followed by a count of those read.
	lists := m.tap.read(cq.uobject, uobjectReach).emptyLists(cq.uobject)
	if m.require(len(lists) > 1 && lists[1]-lists[0] == listHeadSize+pointerSize, "ib_ucq_object.comp_list"); m.err == nil {
		p.UeventReported, p.UcqCompReported = lists[0]+listHeadSize, lists[1]+listHeadSize
	}
}

// measureChannel finds the event queue, which lies within the channel's file and is its CQ's context.
func (m *measurement) measureChannel(s *scout.Specimen, cqs [2]object) error {
	call, err := m.tap.catch("ib_uverbs_comp_event_read", s.PID, s.ReadChannel)
	if err != nil {
		return err
	}
	near := slices.DeleteFunc(cqs[0].memory.pointers(), func(queue uint64) bool { return queue-call.PrivateData >= uobjectReach })
	if m.require(len(near) > 0, "a channel's event queue"); len(near) == 0 {
		return m.err
	}
	// The CQ's uobject is of the file's size, and may be its next neighbour in memory.
	p, queue := &m.Probes, slices.Min(near)
	p.ChannelFileQueue = uint32(queue - call.PrivateData)
	p.CqContext = m.find("ib_cq.cq_context", []memory{cqs[0].memory, cqs[1].memory}, pointerSize, queue, 0)
	waiters := m.first("ib_uverbs_event_queue.poll_wait", m.tap.read(queue, uobjectReach).emptyLists(queue))
	p.QueuePollWait = waiters - m.types.field("wait_queue_head.head").Offset
	return m.err
}

// measureMlx5 destroys the specimen, which passes the part of a CQ that interrupts name to mlx5_core.
func (m *measurement) measureMlx5(s *scout.Specimen, cq object, driver string) error {
	if driver != "mlx5" {
		return errors.New("no mlx5 device could be opened")
	}
	call, err := m.tap.catch("mlx5_core_destroy_cq", s.PID, s.Destroy)
	if err != nil {
		return err
	}
	offset := call.Arguments[1] - cq.address
	m.require(offset < queueReach, "mlx5_ib_cq.mcq")
	m.Probes.Mlx5CqCore = uint32(offset)
	return m.err
}
