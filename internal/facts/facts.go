// Package facts describes a host as a trace remembers it. It holds types only: internal/host fills them in.
package facts

// Host is a machine at the start of a recording.
type Host struct {
	Name string `json:"name"`
	// BootID is the same in all traces that share a monotonic clock.
	BootID  string   `json:"boot_id"`
	Kernel  string   `json:"kernel"`
	CPUs    int      `json:"cpus"`
	Devices []Device `json:"devices"`
}

// Device is an RDMA device.
type Device struct {
	// Index is the netlink index, by which events name the device.
	Index int64  `json:"index"`
	Name  string `json:"name"`
	// Driver is the short name: mlx5, hfi1, rxe, irdma, ...
	Driver string `json:"driver"`
	Ports  []Port `json:"ports"`
}

// Port is one port of a device.
type Port struct {
	Number int64 `json:"number"`
	// LID has 32 bits on Omni-Path, and is 0 on Ethernet. The port answers to 2^LMC LIDs from there.
	LID int64 `json:"lid"`
	LMC int64 `json:"lmc"`
	// GIDs holds the entries of the GID table that are in use.
	GIDs []GID `json:"gids"`
	// Counters holds every hardware counter that the port has.
	Counters map[string]uint64 `json:"counters"`
}

// GID is an entry of a port's GID table.
type GID struct {
	Index int64 `json:"index"`
	// Address is as netip.Addr prints it, such as ::ffff:192.0.2.1.
	Address string `json:"address"`
	Type    string `json:"type,omitempty"`
}

// Closing is a machine at the end of a recording.
type Closing struct {
	Devices        []Device `json:"devices"`
	KernelMessages []string `json:"kernel_messages"`
}

// Device finds a device by its netlink index. It returns nil if the host had none such.
func (h *Host) Device(index int64) *Device {
	for i := range h.Devices {
		if h.Devices[i].Index == index {
			return &h.Devices[i]
		}
	}
	return nil
}
