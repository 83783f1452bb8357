package driver

import (
	"fmt"
	"sync"
)

// LinkMeaning is what a step of a port's pause, discard, link or PCIe counter tells. Traces hold sets of these bits.
type LinkMeaning int64

// The meanings.
const (
	// PausedFor is microseconds for which the network stopped this port, and PausingFor those for which this port stopped the network.
	PausedFor LinkMeaning = 1 << iota
	PausingFor
	// Pauses counts pause frames, or InfiniBand's ticks with no credit. Neither is a length of time.
	Pauses
	Discards
	// Damage is packets lost to CRC and symbol errors.
	Damage
	Flaps
	// PCIe is the adapter finding its bus too slow, or faulty.
	PCIe
)

// LinkCounter describes one counter.
type LinkCounter struct {
	Meaning LinkMeaning
	// Priority is the only one that it counts, or AllPriorities.
	Priority int64
	// Ceiling is where it sticks, or 0.
	Ceiling uint64
}

// AllPriorities marks a counter of the whole port.
const AllPriorities = -1

// The counters that are files, by their paths in an InfiniBand port's folder and in any network interface's.
var (
	InfiniBandLinkFiles = []string{
		"counters/port_xmit_wait", "counters/port_xmit_discards", "counters/excessive_buffer_overrun_errors", "counters/symbol_error",
		"counters/port_rcv_errors", "counters/local_link_integrity_errors", "counters/link_error_recovery", "counters/link_downed",
	}
	InterfaceLinkFiles = []string{"statistics/rx_missed_errors", "statistics/tx_dropped", "statistics/rx_crc_errors", "carrier_down_count"}
)

// LinkCounters describes them all by name. No two sources share a name.
var LinkCounters = sync.OnceValue(func() map[string]LinkCounter {
	all := map[string]LinkCounter{}
	add := func(meaning LinkMeaning, priority int64, ceiling uint64, names ...string) {
		for _, name := range names {
			all[name] = LinkCounter{meaning, priority, ceiling}
		}
	}
	add(Pauses, AllPriorities, 1<<32-1, "port_xmit_wait")
	add(Discards, AllPriorities, 1<<16-1, "port_xmit_discards")
	add(Discards, AllPriorities, 1<<4-1, "excessive_buffer_overrun_errors")
	add(Damage, AllPriorities, 1<<16-1, "symbol_error", "port_rcv_errors")
	add(Damage, AllPriorities, 1<<4-1, "local_link_integrity_errors")
	add(Flaps, AllPriorities, 1<<8-1, "link_error_recovery", "link_downed")

	add(Discards, AllPriorities, 0, "rx_missed_errors", "tx_dropped")
	add(Damage, AllPriorities, 0, "rx_crc_errors")
	add(Flaps, AllPriorities, 0, "carrier_down_count")

	// These are mlx5e's. It lists pauses only for the priorities that have PFC, and as global where that is on.
	addPauses := func(class string, priority int64) {
		add(PausedFor, priority, 0, "rx_"+class+"_pause_duration")
		add(PausingFor, priority, 0, "tx_"+class+"_pause_duration")
		add(Pauses, priority, 0, "rx_"+class+"_pause", "tx_"+class+"_pause")
	}
	addPauses("global", AllPriorities)
	for priority := range int64(8) {
		class := fmt.Sprint("prio", priority)
		addPauses(class, priority)
		add(Discards, priority, 0, "rx_"+class+"_discards", "rx_"+class+"_buf_discard", "rx_"+class+"_cong_discard")
	}
	add(Pauses, AllPriorities, 0, "tx_pause_storm_warning_events", "tx_pause_storm_error_events")
	add(Discards, AllPriorities, 0, "rx_discards_phy", "tx_discards_phy")
	add(Damage, AllPriorities, 0, "rx_crc_errors_phy", "rx_symbol_err_phy", "rx_pcs_symbol_err_phy")
	add(Flaps, AllPriorities, 0, "link_down_events_phy")
	add(PCIe, AllPriorities, 0, "outbound_pci_stalled_rd_events", "outbound_pci_stalled_wr_events", "outbound_pci_buffer_overflow",
		"rx_pci_signal_integrity", "tx_pci_signal_integrity")
	return all
})
