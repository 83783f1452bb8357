//go:build linux

package host

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
)

const (
	cgroupRoot = "sys/fs/cgroup"
	// cgroupMembers lists a cgroup's own processes, in either version.
	cgroupMembers = "cgroup.procs"
)

// FindCgroup gives the folder of a cgroup, from that folder's path or from a path as /proc/PID/cgroup has it.
func FindCgroup(name string) (string, error) { return local.findCgroup(name) }

func (s system) findCgroup(name string) (string, error) {
	const remedy = "give a folder under /" + cgroupRoot + ", or the path that 'cat /proc/PID/cgroup' shows for one of its processes"
	within := strings.TrimPrefix(path.Clean("/"+name), "/")
	candidates := []string{within}
	if within != cgroupRoot && !strings.HasPrefix(within, cgroupRoot+"/") {
		// Version 1 has a hierarchy for each controller, and a hybrid host has version 2 beside them.
		candidates = []string{path.Join(cgroupRoot, within), path.Join(cgroupRoot, "unified", within)}
		hierarchies, _ := fs.ReadDir(s.files, cgroupRoot)
		if _, err := fs.Stat(s.files, path.Join(cgroupRoot, cgroupMembers)); err != nil {
			for _, hierarchy := range hierarchies {
				candidates = append(candidates, path.Join(cgroupRoot, hierarchy.Name(), within))
			}
		}
	}
	for _, folder := range candidates {
		_, err := fs.Stat(s.files, path.Join(folder, cgroupMembers))
		if err == nil && name != "" {
			return "/" + folder, nil
		}
		if errors.Is(err, fs.ErrPermission) {
			return "", fmt.Errorf("not allowed to look at the cgroup /%s: run as root, with sudo", folder)
		}
	}
	return "", fmt.Errorf("%q is no cgroup: %s", name, remedy)
}

// CgroupProcesses lists the processes in a cgroup's folder and beneath it.
func CgroupProcesses(folder string) []int { return cgroupProcesses(os.DirFS(folder)) }

func cgroupProcesses(cgroup fs.FS) (pids []int) {
	// Cgroups come and go during the walk, so an error only leaves one out.
	_ = fs.WalkDir(cgroup, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Name() != cgroupMembers {
			return nil
		}
		text, _ := fs.ReadFile(cgroup, name)
		for field := range strings.FieldsSeq(string(text)) {
			if pid, _ := strconv.Atoi(field); pid > 0 {
				pids = append(pids, pid)
			}
		}
		return nil
	})
	slices.Sort(pids)
	return slices.Compact(pids)
}
