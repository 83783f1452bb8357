package layout

import (
	"encoding/binary"
	"net/netip"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// Attributes says where a structure keeps a QP's attributes.
type Attributes struct {
	State, Port, DestQPN, MTU                  Field
	Timeout, RetryCount, RNRRetry, MinRNRTimer Field
	ReadDepth, ResponderDepth, QKey            Field
	SendPSN, RecvPSN                           Field
	Path                                       Path
}

// Path says where a structure keeps the peer's address. With no Flags, it always has a GID.
type Path struct {
	Type, Flags                               Field
	LID, OmniPathLID                          Field
	GID, GIDIndex, ServiceLevel, TrafficClass Field
}

// DriverQP is a driver's record of a QP: Size bytes, from Start bytes after its ib_qp.
type DriverQP struct {
	Start      int64
	Size       uint32
	Attributes Attributes
}

// The values of enum rdma_ah_attr_type, and the flag that says there is a GID.
const (
	pathInfiniBand = 1
	pathRoCE       = 2
	pathOmniPath   = 3
	pathHasGID     = 1
	// omniPathOUI begins the interface id of a GID that only carries a 32-bit LID.
	omniPathOUI = 0x00066a
)

func (r *resolver) qpAttr(at string) Attributes {
	return Attributes{
		State: r.field(at + ".qp_state"), Port: r.field(at + ".port_num"), DestQPN: r.field(at + ".dest_qp_num"),
		MTU: r.field(at + ".path_mtu"), Timeout: r.field(at + ".timeout"), RetryCount: r.field(at + ".retry_cnt"),
		RNRRetry: r.field(at + ".rnr_retry"), MinRNRTimer: r.field(at + ".min_rnr_timer"),
		ReadDepth: r.field(at + ".max_rd_atomic"), ResponderDepth: r.field(at + ".max_dest_rd_atomic"), QKey: r.field(at + ".qkey"),
		SendPSN: r.field(at + ".sq_psn"), RecvPSN: r.field(at + ".rq_psn"), Path: r.path(at + ".ah_attr"),
	}
}

func (r *resolver) rdmavtQP() Attributes {
	return Attributes{
		State: r.field("rvt_qp.state"), Port: r.field("rvt_qp.port_num"), DestQPN: r.field("rvt_qp.remote_qpn"),
		MTU: r.field("rvt_qp.path_mtu"), Timeout: r.field("rvt_qp.timeout"), RetryCount: r.field("rvt_qp.s_retry_cnt"),
		RNRRetry: r.field("rvt_qp.s_rnr_retry_cnt"), MinRNRTimer: r.field("rvt_qp.r_min_rnr_timer"),
		Path: r.path("rvt_qp.remote_ah_attr"),
	}
}

func (r *resolver) path(at string) Path {
	return Path{
		Type: r.field(at + ".type"), Flags: r.field(at + ".ah_flags"),
		LID: r.field(at + ".ib.dlid"), OmniPathLID: r.field(at + ".opa.dlid"),
		GID: r.field(at + ".grh.dgid"), GIDIndex: r.field(at + ".grh.sgid_index"),
		ServiceLevel: r.field(at + ".sl"), TrafficClass: r.field(at + ".grh.traffic_class"),
	}
}

// Decode reads those attributes in mask that the layout knows, and the peer's GID if there is one.
func (a *Attributes) Decode(raw []byte, mask int64) (attr event.QPAttr, gid string) {
	read := func(bit int64, field Field) int64 {
		if mask&bit == 0 || field.Size == 0 {
			return 0
		}
		attr.Mask |= bit
		return field.Value(raw)
	}
	attr.State = event.QPState(read(event.AttrState, a.State))
	attr.Port = read(event.AttrPort, a.Port)
	attr.DestQPN = read(event.AttrDestQPN, a.DestQPN)
	attr.Timeout = read(event.AttrTimeout, a.Timeout)
	attr.RetryCount = read(event.AttrRetryCount, a.RetryCount)
	attr.RNRRetry = read(event.AttrRNRRetry, a.RNRRetry)
	attr.MinRNRTimer = read(event.AttrMinRNRTimer, a.MinRNRTimer)
	attr.SendPSN = read(event.AttrSendPSN, a.SendPSN) & 0xffffff
	attr.RecvPSN = read(event.AttrRecvPSN, a.RecvPSN) & 0xffffff
	if code := read(event.AttrMTU, a.MTU); code > 0 && code < 8 {
		attr.MTU = 128 << code
	}
	if mask&event.AttrPath != 0 && a.Path.GID.Size != 0 {
		attr.Mask |= event.AttrPath
		gid = a.Path.decode(raw, &attr)
	}
	return attr, gid
}

// DecodeLimits is Decode for the attributes that an event.QPAttr has no room for.
func (a *Attributes) DecodeLimits(raw []byte, mask int64) (limits event.QPLimits) {
	read := func(bit int64, field Field) int64 {
		if mask&bit == 0 || field.Size == 0 {
			return 0
		}
		limits.Mask |= bit
		return field.Value(raw)
	}
	limits.ReadDepth = read(event.AttrReadDepth, a.ReadDepth)
	limits.ResponderDepth = read(event.AttrResponderDepth, a.ResponderDepth)
	limits.QKey = read(event.AttrQKey, a.QKey)
	return limits
}

func (p *Path) decode(raw []byte, attr *event.QPAttr) string {
	attr.ServiceLevel = p.ServiceLevel.Value(raw)
	switch p.Type.Value(raw) {
	case pathInfiniBand:
		attr.DestLID = p.LID.Value(raw)
	case pathOmniPath:
		attr.DestLID = p.OmniPathLID.Value(raw)
	}
	gid, ok := netip.AddrFromSlice(p.GID.Bytes(raw))
	if !ok || gid.IsUnspecified() || p.Flags.Size != 0 && p.Flags.Value(raw)&pathHasGID == 0 {
		return ""
	}
	if id := binary.BigEndian.Uint64(gid.AsSlice()[8:]); p.Type.Value(raw) == pathOmniPath && id>>40 == omniPathOUI {
		attr.DestLID = int64(uint32(id))
		return ""
	}
	attr.GIDIndex, attr.TrafficClass = p.GIDIndex.Value(raw), p.TrafficClass.Value(raw)
	return gid.String()
}
