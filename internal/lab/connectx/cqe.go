package connectx

// Kinds of completion, as in the kernel's cq.h.
const (
	cqeRequest        = 0
	cqeWriteImmediate = 1
	cqeSend           = 2
	cqeSendImmediate  = 3
	cqeSendInvalidate = 4
	cqeRequestError   = 13
	cqeReceiveError   = 14
)

// A syndrome tells why work failed.
type syndrome byte

const (
	success            syndrome = 0x00
	localLength        syndrome = 0x01
	localOperation     syndrome = 0x02
	localProtection    syndrome = 0x04
	flushed            syndrome = 0x05
	remoteInvalid      syndrome = 0x12
	remoteAccess       syndrome = 0x13
	remoteOperation    syndrome = 0x14
	retriesExceeded    syndrome = 0x15
	rnrRetriesExceeded syndrome = 0x16
)

// vendorRetriesExceeded is the one vendor syndrome that has been measured. The others are left at 0.
const vendorRetriesExceeded = 0x81

const (
	cqeSize = 64
	// inlineCapacity is how much of a received message can travel in its CQE.
	inlineCapacity = 32
)

// A completion is the content of the kernel's struct mlx5_cqe64.
type completion struct {
	kind      byte
	syndrome  syndrome
	queue     uint32
	userIndex uint32
	wqe       uint16 // the work's place in its queue
	opcode    byte   // of a request
	size      int
	immediate uint32
	solicited bool
	inline    []byte

	// Of a datagram: where it came from.
	sourceLID uint32
	sourceQP  uint32 // with flags in the high byte
	// Of an Ethernet frame.
	checksum uint16
}

// encode gives the entry without its owner bit.
func (c completion) encode(ticks uint64) (entry [cqeSize]byte) {
	const solicitedEvent, formatInline = 1 << 1, 1 << 2
	be.PutUint16(entry[20:], c.checksum)
	be.PutUint16(entry[22:], uint16(c.sourceLID))
	be.PutUint32(entry[24:], c.sourceQP)
	be.PutUint32(entry[32:], c.userIndex)
	be.PutUint32(entry[36:], c.immediate)
	be.PutUint32(entry[44:], uint32(c.size))
	be.PutUint32(entry[56:], uint32(c.opcode)<<24|c.queue)
	be.PutUint16(entry[60:], c.wqe)
	entry[63] = c.kind << 4
	if c.solicited {
		entry[63] |= solicitedEvent
	}
	if c.inline != nil {
		copy(entry[:inlineCapacity], c.inline)
		entry[63] |= formatInline
	}
	if c.syndrome == success {
		be.PutUint64(entry[48:], ticks)
	} else if entry[55] = byte(c.syndrome); c.syndrome == retriesExceeded {
		entry[54] = vendorRetriesExceeded
	}
	return entry
}
