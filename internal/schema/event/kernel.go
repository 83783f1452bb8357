package event

import "github.com/rdmatrace/rdmatrace/trace"

// The kinds that describe clients inside the kernel. Their CQs, QPs and connections have the usual events, with a PID of 0.
const (
	KindKernelQP trace.Kind = 100
	KindServes   trace.Kind = 101
	KindCommands trace.Kind = 102
)

// KernelQP follows the QP event of a kernel client. Its text is the module that owns the QP.
type KernelQP struct {
	Device int64  `json:"device"`
	QPN    int64  `json:"qpn"`
	Poller Poller `json:"poller"`
}

// Serves says whose commands a QP carries. Its text is a controller's name, or mount points, one on each line.
type Serves struct {
	Device  int64   `json:"device"`
	QPN     int64   `json:"qpn"`
	Service Service `json:"service"`
}

// Commands is the state of the NVMe commands or RPCs that await an answer on a QP, and is dated as a SendQueue is.
// It is Still while any has waited for two readings and for the stall threshold, and else Moving.
// Its text is the disks of those that wait, one on each line.
type Commands struct {
	Device    int64  `json:"device"`
	QPN       int64  `json:"qpn"`
	Motion    Motion `json:"motion"`
	SinceAge  int64  `json:"since_age_ns"`
	BeforeAge int64  `json:"before_age_ns"`
	Waiting   int64  `json:"waiting"`
}

func (KernelQP) Kind() trace.Kind { return KindKernelQP }
func (Serves) Kind() trace.Kind   { return KindServes }
func (Commands) Kind() trace.Kind { return KindCommands }

// Poller is what collects a kernel client's completions.
type Poller int64

// The pollers.
const (
	// PolledByClient is a client that collects them when it chooses to.
	PolledByClient Poller = iota
	PolledBySoftirq
	PolledByWorkQueue
)

func (p Poller) String() string { return nameOf([]string{"client", "softirq", "work-queue"}, p) }

// Service is a sort of storage that a QP carries.
type Service int64

// The services.
const (
	NVMeController Service = iota + 1
	NFSMounts
)

func (s Service) String() string { return nameOf([]string{"", "nvme", "nfs"}, s) }
