package event

import "github.com/rdmatrace/rdmatrace/trace"

// The kinds that tell of settings and of memory that may not fit a program's work.
const (
	KindQPLimits    trace.Kind = 82
	KindDatagram    trace.Kind = 83
	KindMemoryLimit trace.Kind = 84
	KindUnmapped    trace.Kind = 85
)

// QPLimits sets those attributes that Mask names, and that the QPAttr before it had no room for.
type QPLimits struct {
	Device         int64 `json:"device"`
	QPN            int64 `json:"qpn"`
	Mask           int64 `json:"mask"`
	ReadDepth      int64 `json:"max_rd_atomic"`
	ResponderDepth int64 `json:"max_dest_rd_atomic"`
	QKey           int64 `json:"qkey"`
}

// The bits of QPLimits.Mask, which are those of enum ibv_qp_attr_mask.
const (
	AttrQKey           = 1 << 6
	AttrReadDepth      = 1 << 13
	AttrResponderDepth = 1 << 17
)

// Datagram is how a UD QP has addressed a message, where that differs from before. On rxe, changes of DestQPN
// alone are thinned. On mlx5 it is the latest send at a reading of the queue.
type Datagram struct {
	Device  int64 `json:"device"`
	QPN     int64 `json:"qpn"`
	DestQPN int64 `json:"dest_qpn"`
	QKey    int64 `json:"qkey"`
}

// MemoryLimit comes just before the Wait of a registration that failed, if its process has a limit on locked memory.
type MemoryLimit struct {
	TID int64 `json:"tid"`
	// Limit is RLIMIT_MEMLOCK, and Pinned what the process had pinned already, in bytes.
	Limit  int64 `json:"limit"`
	Pinned int64 `json:"pinned"`
}

// Unmapped says that a region was found still pinned, although its process no longer has those pages at that address.
type Unmapped struct {
	PID   int64 `json:"pid"`
	Bytes int64 `json:"bytes"`
	// RegisteredAge is from its registration.
	RegisteredAge int64 `json:"registered_age_ns"`
	// Replaced is 1 if other memory is in use at that address.
	Replaced int64 `json:"replaced"`
}

func (QPLimits) Kind() trace.Kind    { return KindQPLimits }
func (Datagram) Kind() trace.Kind    { return KindDatagram }
func (MemoryLimit) Kind() trace.Kind { return KindMemoryLimit }
func (Unmapped) Kind() trace.Kind    { return KindUnmapped }
