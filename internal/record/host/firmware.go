//go:build linux

package host

import (
	"errors"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/schema/facts"
)

// SendProgress is how far an mlx5 adapter says that it has got with a QP's sends.
type SendProgress struct {
	NextPSN, AcknowledgedPSN uint32
	// Reached and Posted count the blocks of the send ring.
	Reached, Posted uint16
}

// Firmware asks adapters about single QPs. Each question costs a firmware command or two.
type Firmware struct {
	host *facts.Host
	link rdmaNetlink
	pace pacer
}

var errNoContext = errors.New("the firmware's dump has no context of that QP")

// OpenFirmware opens a socket of its own, so that a slow answer delays nothing else.
func OpenFirmware(host *facts.Host) (*Firmware, error) {
	link, err := local.netlink()
	if err != nil {
		return nil, err
	}
	return &Firmware{host: host, link: link}, nil
}

// SendProgress reads the context of an RC QP that was made through verbs.
func (f *Firmware) SendProgress(index, qpn int64) (progress SendProgress, err error) {
	f.pace.run(func() { progress, err = f.sendProgress(index, qpn) })
	return progress, err
}

// Rest is how long to wait before the next question.
func (f *Firmware) Rest() time.Duration { return f.pace.rest() }

func (f *Firmware) sendProgress(index, qpn int64) (SendProgress, error) {
	device := f.host.Device(index)
	if device == nil {
		return SendProgress{}, errNoContext
	}
	for _, port := range device.Ports {
		// The kernel finds a QP only on its own port.
		qp, err := f.link.QP(index, port.Number, qpn)
		if err != nil {
			continue
		}
		dump, err := f.link.RawQP(index, port.Number, qpn)
		if err != nil {
			return SendProgress{}, err
		}
		if c := findMlx5Context(dump, qpn, qp.DestQPN); c != nil && qp.DestQPN != 0 {
			return SendProgress{
				NextPSN: uint32(c.get(qpcNextSendPSN)), AcknowledgedPSN: uint32(c.get(qpcLastAckedPSN)),
				Reached: uint16(c.get(qpcReachedBlock)), Posted: uint16(c.get(qpcPostedBlock)),
			}, nil
		}
	}
	return SendProgress{}, errNoContext
}

// Close closes the socket.
func (f *Firmware) Close() { _ = f.link.Close() }
