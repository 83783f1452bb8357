//go:build linux && (amd64 || arm64)

package storage

import (
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/tracer/internal/layout"
)

const nfsModule = "rpcrdma"

// nfsTransport reads an RPC client's list of the tasks that await a reply, in which the oldest is first.
type nfsTransport struct {
	memory
	at        *layout.NFS
	transport uint64
	// server is its address, as a mount's options give it.
	server string
}

func findNFS(m memory, at *layout.NFS, qp uint64) client {
	const longestAddress = 64
	transport := m.follow(qp, at.SendCQ, at.CQTransport)
	if m.follow(transport, at.Endpoint, at.EndpointID, at.IDQP) != qp {
		return nil
	}
	return &nfsTransport{m, at, transport, m.text(m.follow(transport, at.Addresses), longestAddress)}
}

// serves gives every mount of that server over RDMA, since they share their connections.
func (t *nfsTransport) serves() (_ event.Service, points []string) {
	// Mounts that cannot be listed go unnamed.
	mounts, _ := mountinfo.GetMounts(mountinfo.FSTypeFilter("nfs", "nfs4"))
	for _, mount := range mounts {
		if options := strings.Split(mount.VFSOptions, ","); slices.Contains(options, "addr="+t.server) &&
			(slices.Contains(options, "proto=rdma") || slices.Contains(options, "proto=rdma6")) {
			points = append(points, mount.Mountpoint)
		}
	}
	return event.NFSMounts, points
}

func (t *nfsTransport) commands() (listed []command, more int64) {
	link := t.follow(t.transport, t.at.Pending)
	if link == 0 || link == t.transport+uint64(t.at.Pending) {
		return nil, 0
	}
	task := link - uint64(t.at.TaskLink)
	// The count has 16 bits in older kernels, and never needs more.
	count := uint16(t.number(t.transport, t.at.PendingCount))
	return []command{{task, t.follow(task, t.at.TaskStart)}}, max(int64(count)-1, 0)
}

func (*nfsTransport) disk(command) string { return "" }
