package connectx

import (
	"fmt"

	"github.com/rdmatrace/rdmatrace/internal/lab/connectx/qemupci"
)

const (
	pageSize = 4096
	barSize  = 32 << 20
	vectors  = 16

	// The generation and the lanes of its PCIe link.
	fastestPCIe, widestPCIe = 3, 16

	firmwareMajor, firmwareMinor, firmwarePatch = 16, 35, 1000
)

// Places in configuration space.
const (
	configID         = 0x00
	configCommand    = 0x04
	configClass      = 0x08
	configCacheLine  = 0x0c
	configBAR0       = 0x10
	configSubsystem  = 0x2c
	configFirstCap   = 0x34
	configIRQLine    = 0x3c
	configExpress    = 0x60
	configLinkCap    = configExpress + 0x0c
	configLinkState  = configExpress + 0x12
	configLinkSpeeds = configExpress + 0x2c
	configMSIX       = 0x9c
)

// Places in the BAR: the kernel's struct mlx5_init_seg, MSI-X, and then a page of doorbells for each UAR.
const (
	barFirmware        = 0x00
	barInterface       = 0x04
	barCommandQueue    = 0x10
	barCommandShape    = 0x14
	barCommandDoorbell = 0x18
	barClock           = 0x1000
	barHeartbeat       = 0x1010
	barMSIXTable       = 0x2000
	barMSIXPending     = 0x3000
	firstUAR           = 16
)

// Places in a UAR page.
const (
	uarArmCQ     = 0x20
	uarArmEQ     = 0x40
	uarAdvanceEQ = 0x48
	uarSend      = 0x800
	// Each half of a BlueFlame register begins with a doorbell.
	blueFlameSize = 0x100
)

// writableConfig has the bits of each byte that a guest may change.
var writableConfig = map[uint64]byte{
	configCommand: 0x46, configCommand + 1: 0x05, configCacheLine: 0xff, configIRQLine: 0xff,
	configBAR0 + 3: ^byte(barSize>>24 - 1), configMSIX + 3: 0xc0,
}

func (a *Adapter) initConfig() {
	const (
		mellanox, connectX5               = 0x15b3, 0x1017
		ethernet, infiniBand              = 0x020000, 0x020700
		hasCapabilities                   = 0x10
		msixCapability                    = 0x11
		expressCapability, expressVersion = 0x10, 2
	)
	class := uint32(ethernet)
	if a.fabric.link == InfiniBand {
		class = infiniBand
	}
	for offset, word := range map[int]uint32{
		configID:         connectX5<<16 | mellanox,
		configCommand:    hasCapabilities << 16,
		configClass:      class << 8,
		configSubsystem:  7<<16 | mellanox,
		configFirstCap:   configExpress,
		configExpress:    expressVersion<<16 | configMSIX<<8 | expressCapability,
		configLinkCap:    widestPCIe<<4 | fastestPCIe,
		configLinkSpeeds: (1<<fastestPCIe - 1) << 1,
		configMSIX:       (vectors-1)<<16 | msixCapability,
		configMSIX + 4:   barMSIXTable,
		configMSIX + 8:   barMSIXPending,
	} {
		le.PutUint32(a.config[offset:], word)
	}
	a.setLink(fastestPCIe, widestPCIe)
}

func (a *Adapter) setLink(generation, lanes uint64) {
	le.PutUint16(a.config[configLinkState:], uint16(lanes<<4|generation))
}

// trainLink changes only what the link reports: nothing gets slower.
func (a *Adapter) trainLink(s settings) error {
	generation, lanes := s.take("generation", fastestPCIe), s.take("lanes", widestPCIe)
	if len(s) > 0 || generation == 0 || generation > fastestPCIe || lanes == 0 || lanes > widestPCIe {
		return fmt.Errorf("pcie takes generation=1..%d and lanes=1..%d", fastestPCIe, widestPCIe)
	}
	a.setLink(generation, lanes)
	return nil
}

// pciFunction is an adapter as its guest sees it.
type pciFunction struct{ *Adapter }

func (p pciFunction) Plug(bus qemupci.Bus) { p.bus = bus }

func (p pciFunction) Unplug() { p.bus = nil }

func (pciFunction) Shape() qemupci.Shape {
	return qemupci.Shape{BARSize: barSize, Vectors: vectors, MSIXCapability: configMSIX, MSIXTable: barMSIXTable}
}

func (p pciFunction) ReadConfig(offset uint64, data []byte) {
	copy(data, p.config[min(offset, qemupci.ConfigSize):])
}

func (p pciFunction) WriteConfig(offset uint64, data []byte) {
	for i, value := range data {
		at := offset + uint64(i)
		if mask := writableConfig[at]; mask != 0 {
			p.config[at] = p.config[at]&^mask | value&mask
		}
	}
}

func (p pciFunction) ReadBAR(offset uint64, data []byte) {
	copy(data, be.AppendUint32(nil, p.register(offset&^3))[offset&3:])
}

// register reads a word of the BAR. Zero elsewhere means that the firmware is ready and healthy.
func (a *Adapter) register(offset uint64) uint32 {
	const commandInterface = 5
	switch offset {
	case barFirmware:
		return firmwareMinor<<16 | firmwareMajor
	case barInterface:
		return commandInterface<<16 | firmwarePatch
	case barCommandShape:
		return logCommandSlots<<4 | logSlotSize
	case barClock:
		return uint32(a.ticks() >> 32)
	case barClock + 4:
		return uint32(a.ticks())
	case barHeartbeat: // The driver takes an adapter for dead if this stands still.
		a.heartbeat++
		return a.heartbeat & mask24
	}
	return 0
}

func (p pciFunction) WriteBAR(offset uint64, data []byte) {
	p.guard(func() {
		switch {
		case offset == barCommandQueue || offset == barCommandShape:
			copy(p.commandQueue[offset-barCommandQueue:], data)
		case offset == barCommandDoorbell:
			p.runCommands(be.Uint32(data))
		case offset >= barMSIXTable && offset < barMSIXPending: // QEMU has acted on it.
		case offset >= firstUAR*pageSize:
			p.ringDoorbell(offset%pageSize, data)
		default:
			panic(fmt.Sprintf("a write to register %#x", offset))
		}
	})
}

// ringDoorbell ignores an object that has just been destroyed.
func (a *Adapter) ringDoorbell(offset uint64, data []byte) {
	switch {
	case offset == uarArmEQ:
		if eq := a.eqs.items[uint32(data[0])]; eq != nil {
			eq.arm(be.Uint32(data) & mask24)
		}
	case offset == uarAdvanceEQ: // Only an overrun would depend on it.
	case offset == uarArmCQ && len(data) == 8:
		if cq := a.cqs.items[be.Uint32(data[4:])&mask24]; cq != nil {
			cq.arm(be.Uint32(data))
		}
	case offset >= uarSend && offset%blueFlameSize != 0: // The rest of a WQE that is in its queue too.
	case offset >= uarSend && len(data) == 8:
		number := be.Uint32(data[4:]) >> 8
		if qp := a.qps.items[number]; qp != nil {
			qp.transmit()
		} else if sq := a.frameSQs.items[number]; sq != nil {
			sq.transmit()
		}
	default:
		panic(fmt.Sprintf("a doorbell of %d bytes at %#x", len(data), offset))
	}
}
