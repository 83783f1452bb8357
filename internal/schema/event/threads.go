package event

import "github.com/rdmatrace/rdmatrace/trace"

// KindActivity comes from sampling the threads of a process whose queues have gone quiet.
const KindActivity trace.Kind = 70

// Activity begins a state of a thread, which lasts until its next Activity or its Exit. It is dated as a SendQueue is.
// Its text is the system call of a sleeper, the cgroup whose quota ran out, or the name of the task that has the CPU.
// A Stack whose time lies within the state belongs to it. A thread that runs has a new one now and then.
// A sleep may be dated from before the queues went quiet, and lasts on when they move again.
type Activity struct {
	TID       int64 `json:"tid"`
	PID       int64 `json:"pid"`
	Doing     Doing `json:"doing"`
	SinceAge  int64 `json:"since_age_ns"`
	BeforeAge int64 `json:"before_age_ns"`
	// CQ is one that it polls, or 0. With Running, it does much else between its polls.
	CQ int64 `json:"cq"`
	// CPU, HolderTID and HolderPolicy are as in OffCPU, for a thread that is kept off its CPU.
	CPU          int64 `json:"cpu"`
	HolderTID    int64 `json:"holder_tid"`
	HolderPolicy int64 `json:"holder_policy"`
	// Drives is 1 if the thread created one of its process's CQs, or has been seen to poll or spin without sleeping.
	Drives int64 `json:"drives"`
	// Naps is 1 for a poller that sleeps between its polls, as a library's timer thread does too.
	Naps int64 `json:"naps"`
	// OnRDMA is 1 for a sleeper that a completion, asynchronous or CM channel would wake.
	OnRDMA int64 `json:"on_rdma"`
	// CPUTime is all that the thread has used since it began.
	CPUTime int64 `json:"cpu_time_ns"`
}

func (Activity) Kind() trace.Kind { return KindActivity }

// Doing is what a thread is at.
type Doing int64

// What a thread may be at.
const (
	// Unsampled ends the sampling of a thread, since its process's queues move again.
	Unsampled Doing = iota
	// Polling is reading a CQ again and again, and Spinning the same on registered memory.
	Polling
	Spinning
	// Computing is running, and seen to do neither. Running is where that could not be told.
	Computing
	Running
	Asleep
	// Stopped is by a signal, a debugger or a freezer, and Throttled by a cgroup's quota.
	Stopped
	Throttled
	// Displaced is runnable, while another task has the CPU.
	Displaced
)

func (d Doing) String() string {
	return nameOf([]string{"unsampled", "polling", "spinning", "computing", "running", "asleep", "stopped", "throttled", "displaced"}, d)
}
