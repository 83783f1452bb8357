//go:build linux && (amd64 || arm64)

package storage

import (
	"encoding/binary"
	"fmt"
	"regexp"
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/tracer/internal/layout"
	"github.com/rdmatrace/rdmatrace/tracer/internal/queues"
)

const nvmeModule = "nvme_rdma"

// nvmeQueue reads the block layer's requests for one queue of a controller.
type nvmeQueue struct {
	memory
	at                *layout.NVMe
	controller, index uint64
	instance          uint32
}

func findNVMe(m memory, at *layout.NVMe, qp uint64) client {
	const mostQueues = 1 << 16
	queue := m.follow(qp, at.QPQueue)
	controller := m.follow(queue, at.QueueController)
	index := (queue - m.follow(controller, at.Queues)) / uint64(at.QueueSize)
	if m.follow(queue, at.QueueQP) != qp || index >= mostQueues {
		return nil
	}
	return &nvmeQueue{memory: m, at: at, controller: controller, index: index, instance: m.number(controller, at.Instance)}
}

func (q *nvmeQueue) serves() (event.Service, []string) {
	return event.NVMeController, []string{fmt.Sprint("nvme", q.instance)}
}

// requests lists those that last had each tag. An I/O scheduler has requests of its own, so one may be there twice.
func (q *nvmeQueue) requests() (found []uint64) {
	// This is BLK_MQ_MAX_DEPTH.
	const mostTags = 10240
	set, slot := q.at.AdminTags, uint32(0)
	if q.index > 0 {
		set, slot = q.at.IOTags, uint32(q.index-1)*pointerSize
	}
	tags := q.follow(q.controller, set, slot)
	count := int(min(q.number(tags, q.at.TagCount), mostTags))
	for raw := range slices.Chunk(q.bytes(q.follow(tags, q.at.TagRequests), count*pointerSize), pointerSize) {
		if request := binary.NativeEndian.Uint64(raw); request != 0 {
			found = append(found, request)
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}

// commands takes the deadline for a stamp, since it is set from the clock whenever a request is started.
func (q *nvmeQueue) commands() (listed []command, more int64) {
	const inFlight = 1
	first := min(q.at.RequestState, q.at.RequestDeadline)
	size := int(max(q.at.RequestState+4, q.at.RequestDeadline+pointerSize) - first)
	requests := q.requests()
	spans := make([]queues.Span, len(requests))
	for i, request := range requests {
		spans[i] = queues.Span{Address: request + uint64(first), Size: size}
	}
	raw := q.read(size*len(spans), spans...)
	for i, request := range requests {
		if own := raw[i*size:]; binary.NativeEndian.Uint32(own[q.at.RequestState-first:]) == inFlight {
			listed = append(listed, command{request, binary.NativeEndian.Uint64(own[q.at.RequestDeadline-first:])})
		}
	}
	return listed, 0
}

// diskName keeps anything but a disk's name out of the trace, should the memory have been freed.
var diskName = regexp.MustCompile(`^nvme\d+(c\d+)?n\d+$`)

func (q *nvmeQueue) disk(c command) string {
	const nameSize = 32
	queue := q.follow(c.address, q.at.RequestDisk)
	for _, disk := range []uint64{q.follow(queue, q.at.Namespace, q.at.NamespaceHead, q.at.HeadDisk), q.follow(queue, q.at.Disk)} {
		if name := q.text(disk+uint64(q.at.DiskName), nameSize); diskName.MatchString(name) {
			return name
		}
	}
	return ""
}
