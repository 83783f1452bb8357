// Package facts describes a host as a trace remembers it. It reads nothing: internal/record/host fills it in.
// A fact that the host did not give is left empty.
package facts

// Host is a machine at the start of a recording.
type Host struct {
	Name string `json:"name"`
	// BootID is the same in all traces that share a monotonic clock.
	BootID  string   `json:"boot_id"`
	Kernel  string   `json:"kernel"`
	CPUs    int      `json:"cpus"`
	Devices []Device `json:"devices"`

	Architecture string `json:"architecture,omitempty"`
	Distribution string `json:"distribution,omitempty"`
	// KernelOptions holds those boot options that bear on latency.
	KernelOptions []string `json:"kernel_options,omitempty"`
	// RDMACore is the version of the system's libibverbs package.
	RDMACore string `json:"rdma_core,omitempty"`
	// VendorStack names what replaced the distribution's drivers, if anything did.
	VendorStack string   `json:"vendor_stack,omitempty"`
	Modules     []Module `json:"modules,omitempty"`

	CPUModel  string     `json:"cpu_model,omitempty"`
	NUMANodes []NUMANode `json:"numa_nodes,omitempty"`
	// Governors holds each frequency governor that some CPU uses.
	Governors  []string `json:"governors,omitempty"`
	IdleDriver string   `json:"idle_driver,omitempty"`
	// IdleStates are those of CPU 0.
	IdleStates []IdleState `json:"idle_states,omitempty"`
}

// Module is a loaded kernel module of the RDMA stack.
type Module struct {
	Name string `json:"name"`
	// Version is empty for most modules that came with the kernel.
	Version    string            `json:"version,omitempty"`
	OutOfTree  bool              `json:"out_of_tree,omitempty"`
	Parameters map[string]string `json:"parameters,omitempty"`
	// Types says what describes its structures: a Types... constant.
	Types string `json:"types,omitempty"`
}

// Where a module's types come from.
const (
	TypesOwn = "btf"
	// TypesKernel is a module that was built with the kernel, and shares its types.
	TypesKernel = "kernel"
	TypesNone   = "none"
)

// NUMANode is a memory node, with its CPUs as a list such as 0-15,32-47.
type NUMANode struct {
	Number int64  `json:"number"`
	CPUs   string `json:"cpus"`
}

// IdleState is a sleep state of a CPU. An interrupt that finds the CPU there waits for its exit.
type IdleState struct {
	Name        string `json:"name"`
	ExitLatency int64  `json:"exit_latency_ns"`
	Disabled    bool   `json:"disabled,omitempty"`
}

// Device is an RDMA device.
type Device struct {
	// Index is the netlink index, by which events name the device.
	Index int64  `json:"index"`
	Name  string `json:"name"`
	// Driver is the short name: mlx5, hfi1, rxe, irdma, ...
	Driver string `json:"driver"`
	Ports  []Port `json:"ports"`

	// Adapter is the model, and Board the vendor's name for the card (the PSID, on mlx5).
	Adapter  string `json:"adapter,omitempty"`
	Board    string `json:"board,omitempty"`
	Firmware string `json:"firmware,omitempty"`
	NodeGUID string `json:"node_guid,omitempty"`
	// PCI is nil for a software device.
	PCI  *PCI  `json:"pci,omitempty"`
	IRQs []IRQ `json:"irqs,omitempty"`
}

// PCI is where an adapter sits.
type PCI struct {
	Address string `json:"address"`
	// ID is the vendor and the device, such as 15b3:101b.
	ID string `json:"id"`
	// Link is what was negotiated and MaxLink what the adapter can do, such as "16.0 GT/s x16".
	Link    string `json:"link,omitempty"`
	MaxLink string `json:"max_link,omitempty"`
	// Bridge is the address of one on the way to the CPU whose link, BridgeLink, is slower than the adapter's own.
	Bridge     string `json:"bridge,omitempty"`
	BridgeLink string `json:"bridge_link,omitempty"`
	// NUMANode is -1 where the firmware names none.
	NUMANode  int64  `json:"numa_node"`
	LocalCPUs string `json:"local_cpus,omitempty"`
}

// IRQ is one of an adapter's interrupts.
type IRQ struct {
	Number int64  `json:"number"`
	Name   string `json:"name"`
	// CPUs lists where it is delivered.
	CPUs string `json:"cpus"`
}

// Port is one port of a device.
type Port struct {
	Number int64 `json:"number"`
	// LID has 32 bits on Omni-Path, and is 0 on Ethernet. The port answers to 2^LMC LIDs from there.
	LID int64 `json:"lid"`
	LMC int64 `json:"lmc"`
	// GIDs holds the entries of the GID table that are in use.
	GIDs []GID `json:"gids"`
	// Counters holds every hardware counter that the port has, and its interface's of pauses, discards, the link and PCIe.
	Counters map[string]uint64 `json:"counters"`

	// State is DOWN, INIT, ARMED or ACTIVE. PhysicalState is LinkUp, Polling, Disabled, ...
	State         string `json:"state,omitempty"`
	PhysicalState string `json:"physical_state,omitempty"`
	Rate          string `json:"rate,omitempty"`
	// LinkLayer is InfiniBand (on Omni-Path too) or Ethernet.
	LinkLayer string `json:"link_layer,omitempty"`
	// MTU is the largest path MTU, in bytes. It is known on RoCE only: elsewhere see the QPs' attributes.
	MTU int64 `json:"mtu,omitempty"`
	// Interface is the port's Ethernet or IPoIB interface.
	Interface    string `json:"interface,omitempty"`
	InterfaceMTU int64  `json:"interface_mtu,omitempty"`
	// FlowControl is nil where it is not known.
	FlowControl *FlowControl `json:"flow_control,omitempty"`
}

// GID is an entry of a port's GID table.
type GID struct {
	Index int64 `json:"index"`
	// Address is as netip.Addr prints it, such as ::ffff:192.0.2.1.
	Address string `json:"address"`
	Type    string `json:"type,omitempty"`
	// PrefixLength is that of its IP address's subnet, on Ethernet.
	PrefixLength int64 `json:"prefix_length,omitempty"`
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

// Port finds a port by its number, or gives nil.
func (d *Device) Port(number int64) *Port {
	for i := range d.Ports {
		if d.Ports[i].Number == number {
			return &d.Ports[i]
		}
	}
	return nil
}
