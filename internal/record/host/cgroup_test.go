//go:build linux

package host

import (
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

func TestFindCgroup(t *testing.T) {
	unified := []string{"", "/slurm/job_7", "/other/job_8"}
	separate := []string{"/freezer", "/freezer/slurm/job_7"}
	hybrid := append([]string{"/unified/slurm/job_7"}, separate...)
	for _, c := range []struct {
		cgroups    []string
		name, want string
	}{
		{unified, "/sys/fs/cgroup/slurm/job_7/", "/sys/fs/cgroup/slurm/job_7"},
		{unified, "slurm/job_7", "/sys/fs/cgroup/slurm/job_7"},
		{unified, "/slurm/job_7", "/sys/fs/cgroup/slurm/job_7"},
		{unified, "/", "/sys/fs/cgroup"},
		{separate, "/slurm/job_7", "/sys/fs/cgroup/freezer/slurm/job_7"},
		{hybrid, "/slurm/job_7", "/sys/fs/cgroup/unified/slurm/job_7"},
		{unified, "job_8", ""},
		{unified, "", ""},
		{unified, "/sys/fs/cgroup/slurm/job_7/cgroup.procs", ""},
		{separate, "/sys/fs/cgroup", ""},
	} {
		files := fstest.MapFS{}
		for _, cgroup := range c.cgroups {
			files[cgroupRoot+cgroup+"/"+cgroupMembers] = &fstest.MapFile{}
		}
		got, err := system{files: files}.findCgroup(c.name)
		if got != c.want || (err != nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), "/proc/PID/cgroup") {
			t.Errorf("%q among %q: got %q, %v; want %q", c.name, c.cgroups, got, err, c.want)
		}
	}
}

func TestCgroupProcessesIncludeDescendants(t *testing.T) {
	pids := cgroupProcesses(fstest.MapFS{
		"cgroup.procs": {Data: []byte("30\n")}, "step/task/cgroup.procs": {Data: []byte("12\n0\n30\n")}, "step/pids.max": {Data: []byte("99\n")},
	})
	if !slices.Equal(pids, []int{12, 30}) {
		t.Errorf("got %v", pids)
	}
}
