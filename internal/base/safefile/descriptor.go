package safefile

import (
	"strconv"
	"strings"
)

// Descriptor gives the descriptor that a path such as /dev/stdout or a shell's /dev/fd/63 stands for.
// Those are symbolic links, but only to what this process was handed by its caller.
func Descriptor(path string) (fd int, is bool) {
	switch path {
	case "/dev/stdout":
		return 1, true
	case "/dev/stderr":
		return 2, true
	}
	for _, folder := range []string{"/dev/fd/", "/proc/self/fd/"} {
		if number, found := strings.CutPrefix(path, folder); found {
			fd, err := strconv.Atoi(number)
			return fd, err == nil
		}
	}
	return 0, false
}
