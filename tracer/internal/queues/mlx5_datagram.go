package queues

import (
	"encoding/binary"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// tellAddressee tells how the datagram that begins at a block was addressed, if that has changed. Its second segment begins with that.
func (s *mlx5Send) tellAddressee(block uint16) {
	const addressSize, destination, useOwnKey = 12, 8, 1 << 31
	if s.qp.Type != event.QPTypeUD || uint32(s.posted-block) > s.qp.Send.Entries {
		return
	}
	_, place, found := s.ring.request(block)
	if !found || mlx5Request(place.opcode) != event.RequestSend {
		return
	}
	address := s.ring.view.read(Span{s.ring.address(place.block, segmentSize), addressSize})
	sent := event.Datagram{
		Device: s.device, QPN: s.number, QKey: int64(binary.BigEndian.Uint32(address)), DestQPN: int64(binary.BigEndian.Uint32(address[destination:]) & mask24),
	}
	// If the ring has come round meanwhile, those bytes may be anything.
	if _, _, intact := s.ring.request(place.block); intact && sent != s.addressee && sent.QKey&useOwnKey == 0 {
		sampler := s.process.sampler
		s.addressee, sampler.held = sent, append(sampler.held, heldEvent{s.queue, event.New(sampler.Now(), sent)})
	}
}
