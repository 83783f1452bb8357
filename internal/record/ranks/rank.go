package ranks

import (
	"strconv"
	"strings"
)

// RankIn gives the rank of a process, from the text of its /proc/PID/environ.
func RankIn(environment string) (rank int, found bool) {
	getenv := func(name string) string {
		for variable := range strings.SplitSeq(environment, "\x00") {
			if value, is := strings.CutPrefix(variable, name+"="); is {
				return value
			}
		}
		return ""
	}
	rank, err := strconv.Atoi(getenv("RANK"))
	found = err == nil && rank >= 0
	// torchrun is itself started once a node by srun or mpirun, and sets LOCAL_RANK too. RANK alone may be a node's.
	if launch := Detect(getenv); launch != nil && (!found || getenv("LOCAL_RANK") == "") {
		return launch.Rank, true
	}
	if !found {
		return 0, false
	}
	return rank, true
}
