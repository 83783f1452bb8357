package fact

import (
	"cmp"
	"fmt"

	"github.com/rdmatrace/rdmatrace/internal/analyse/evidence"
)

// Process is one that was traced.
type Process struct {
	Host string `json:"host"`
	PID  int64  `json:"pid"`
	Comm string `json:"comm"`
	// Rank is nil if no launcher gave it one.
	Rank *int64 `json:"rank"`
}

// ProcessOf describes a party.
func ProcessOf(p *evidence.Party) Process { return Process{p.Host.Name, p.PID, p.Comm, p.Rank} }

// Process reads like "server (pid 409)" or "rank 2 (pid 409 on node7)".
func (t *Text) Process(p Process) string {
	return fmt.Sprintf("%s (pid %d%s)", p.name(), p.PID, t.On(p.Host))
}

// String reads like "rank 2 on node7", or "solver (pid 409) on node7" with no rank.
func (p Process) String() string {
	if p.Rank == nil {
		return fmt.Sprintf("%s (pid %d) on %s", p.name(), p.PID, p.Host)
	}
	return p.name() + " on " + p.Host
}

func (p Process) name() string {
	if p.Rank != nil {
		return fmt.Sprint("rank ", *p.Rank)
	}
	return cmp.Or(p.Comm, "a process")
}

// called names a process by its rank, since all the ranks of a job have one name.
func (t *Text) called(host string, pid int64, comm string) string {
	return Process{Comm: comm, Rank: t.Stall.Job.RankOf(host, pid)}.name()
}
