//go:build linux && (amd64 || arm64)

package threads

import (
	"slices"
	"strings"
)

// quotaCgroup gives the cgroup at some depth above a thread, from the text of its /proc/PID/cgroup.
func quotaCgroup(memberships string, level int) (path string) {
	for line := range strings.Lines(memberships) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		if len(fields) < 3 {
			continue
		}
		// The unified hierarchy has the CPU controller only if no older one does.
		if slices.Contains(strings.Split(fields[1], ","), "cpu") || fields[1] == "" && path == "" {
			path = fields[2]
		}
	}
	// From inside a cgroup namespace, depths cannot be counted.
	if names := strings.Split(path, "/"); level > 0 && level < len(names) && names[1] != ".." {
		return strings.Join(names[:level+1], "/")
	}
	return path
}
