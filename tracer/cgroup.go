//go:build linux && (amd64 || arm64)

package tracer

import (
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/record/host"
)

const (
	cgroupPeriod = int64(100 * time.Millisecond)
	// cgroupRestPerWork keeps the listing of a large tree to a fraction of a percent of one CPU.
	cgroupRestPerWork = 200
	// longestCgroupRest holds even if a listing was slow only because the recorder was kept waiting.
	longestCgroupRest = 20 * cgroupPeriod
)

// cgroupSource follows the processes of a cgroup. Under version 2 the probes know a newcomer at its first verb.
// The listing is for version 1, and for a process that joins with queues of its own.
type cgroupSource struct {
	sourceDefaults
	tracer  *Tracer
	folder  string
	members []int
	next    int64
}

func openCgroup(t *Tracer) (source, error) {
	if t.options.Cgroup == "" {
		return nil, nil
	}
	folder, err := host.FindCgroup(t.options.Cgroup)
	if err != nil {
		return nil, err
	}
	c := &cgroupSource{tracer: t, folder: folder}
	t.notices.opened.listen(func(struct{}) {
		t.fail(t.probes.FollowCgroup(folder))
		c.followNewcomers()
	})
	return c, nil
}

func (c *cgroupSource) followNewcomers() (newcomers []int) {
	members := host.CgroupProcesses(c.folder)
	for _, pid := range members {
		if _, known := slices.BinarySearch(c.members, pid); !known {
			c.tracer.fail(c.tracer.Follow(pid))
			newcomers = append(newcomers, pid)
		}
	}
	c.members = members
	return newcomers
}

func (c *cgroupSource) poll(r round) time.Duration {
	if r.began < c.next {
		return idleTick
	}
	began := now()
	newcomers := c.followNewcomers()
	c.next = began + min(max(cgroupPeriod, cgroupRestPerWork*(now()-began)), longestCgroupRest)
	newcomers = slices.DeleteFunc(newcomers, func(pid int) bool {
		usage, _ := host.Inspect(pid) // One that has gone uses nothing.
		return !usage.UsesRDMA
	})
	if len(newcomers) > 0 {
		c.tracer.fail(c.tracer.adoptProcesses(func(pid int) bool { return slices.Contains(newcomers, pid) }))
	}
	return idleTick
}
