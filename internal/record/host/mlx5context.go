//go:build linux

package host

import (
	"encoding/binary"
	"net/netip"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// mlx5Context is the firmware's record of a QP: struct mlx5_ifc_qpc_bits of <linux/mlx5/mlx5_ifc.h>.
type mlx5Context []byte

// bitField is a field's offset and width in bits, counted from the most significant.
type bitField struct{ offset, width int }

const (
	primaryPath = 0xc0
	// contextSize covers the fields below.
	contextSize = 0x5c0 / 8
	serviceRC   = 0
)

var (
	qpcService      = bitField{0x08, 8}
	qpcMTU          = bitField{0x40, 3}
	qpcRemoteQPN    = bitField{0xa8, 24}
	qpcRemoteLID    = bitField{primaryPath + 0x30, 16}
	qpcACKTimeout   = bitField{primaryPath + 0x40, 5}
	qpcGIDIndex     = bitField{primaryPath + 0x48, 8}
	qpcTrafficClass = bitField{primaryPath + 0x64, 8}
	qpcRemoteGID    = bitField{primaryPath + 0x80, 128}
	qpcDSCP         = bitField{primaryPath + 0x10a, 6}
	qpcEthPriority  = bitField{primaryPath + 0x121, 3}
	qpcServiceLevel = bitField{primaryPath + 0x124, 4}
	qpcRetryCount   = bitField{0x38d, 3}
	qpcRNRRetry     = bitField{0x390, 3}
	qpcMinRNRTimer  = bitField{0x4a3, 5}
	qpcNextSendPSN  = bitField{0x3c8, 24}
	qpcLastAckedPSN = bitField{0x448, 24}
	qpcReachedBlock = bitField{0x5a0, 16}
	qpcPostedBlock  = bitField{0x5b0, 16}
)

func (c mlx5Context) get(f bitField) int64 {
	word := binary.BigEndian.Uint32(c[f.offset/32*4:])
	return int64(word >> (32 - f.offset%32 - f.width) & (1<<f.width - 1))
}

// findMlx5Context finds an RC QP's context in a resource dump, which is a series of segments that
// each begin with their length in words. The kernel's headers do not say where in its segment the
// context lies, so it is taken only from the one place that agrees with what netlink said of the QP.
func findMlx5Context(dump []byte, qpn, destQPN int64) mlx5Context {
	const indexAt, payloadAt = 8, 16
	var found []mlx5Context
	for len(dump) >= payloadAt {
		size := 4 * int(binary.BigEndian.Uint16(dump))
		if size == 0 || size > len(dump) {
			break
		}
		segment := dump[:size]
		dump = dump[size:]
		for at := payloadAt; at+contextSize <= size && int64(binary.BigEndian.Uint32(segment[indexAt:])) == qpn; at += 4 {
			if context := mlx5Context(segment[at:]); context.describes(destQPN) {
				found = append(found, context)
			}
		}
	}
	if len(found) != 1 {
		return nil
	}
	return found[0]
}

func (c mlx5Context) describes(destQPN int64) bool {
	const mtu256, mtu4096 = 1, 5
	mtu := c.get(qpcMTU)
	return c.get(qpcService) == serviceRC && c.get(qpcRemoteQPN) == destQPN && mtu >= mtu256 && mtu <= mtu4096
}

// DecodeMlx5Context is addTo for a context in a firmware command, of which only some fields are set.
func DecodeMlx5Context(context []byte, attr *event.QPAttr, byLID bool) (gid string) {
	return mlx5Context(context).addTo(attr, byLID)
}

// addTo fills in the attributes that netlink does not give, and returns the peer's GID, if any.
func (c mlx5Context) addTo(attr *event.QPAttr, byLID bool) string {
	attr.Mask |= event.AttrPath | event.AttrMTU | event.AttrMinRNRTimer
	attr.MTU = 128 << c.get(qpcMTU)
	attr.MinRNRTimer = c.get(qpcMinRNRTimer)
	attr.GIDIndex = c.get(qpcGIDIndex)
	attr.TrafficClass = c.get(qpcTrafficClass)
	// RoCE v2 takes its DSCP from a field of its own, and UCX sets only that.
	if dscp := c.get(qpcDSCP); !byLID && dscp != 0 {
		attr.TrafficClass = dscp<<2 | attr.TrafficClass&3
	}
	attr.ServiceLevel = c.get(qpcEthPriority)
	if byLID {
		attr.DestLID, attr.ServiceLevel = c.get(qpcRemoteLID), c.get(qpcServiceLevel)
	}
	// The sender's timers are set on the way to RTS, which a QP in error may never have reached.
	if attr.State == event.StateRTS || c.get(qpcACKTimeout) != 0 {
		attr.Mask |= event.AttrTimeout | event.AttrRetryCount | event.AttrRNRRetry
		attr.Timeout, attr.RetryCount, attr.RNRRetry = c.get(qpcACKTimeout), c.get(qpcRetryCount), c.get(qpcRNRRetry)
	}
	gid := netip.AddrFrom16([16]byte(c[qpcRemoteGID.offset/8:]))
	if gid.IsUnspecified() {
		return ""
	}
	return gid.String()
}
